"""The pages in Chromium: light and dark, on a desktop and on a phone."""

import os
import shutil
from pathlib import Path

import pytest

from tests.conftest import skip_outside_ci
from tests.report import kinds

pytestmark = pytest.mark.slow
FLAGS = (
    "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
)
LOOK = """
const all = selector => [...document.querySelectorAll(selector)];
const light = colour => {
  const [r, g, b] = colour.match(/[\\d.]+/g).map(x => ((x / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
};
const behind = light(getComputedStyle(document.body).backgroundColor);
const contrast = colour => Math.max(light(colour) / behind, behind / light(colour));
const outside = text => {
  const [a, b] = [text, text.closest('figure')].map(each => each.getBoundingClientRect());
  return a.left < b.left || a.right > b.right;
};
all('details').forEach(each => each.open = true);
return {
  dark: behind < 0.5,
  sideways: document.documentElement.scrollWidth > document.documentElement.clientWidth,
  broken: all('img').filter(each => !each.naturalWidth || each.width < 20).length,
  fetched: performance.getEntriesByType('resource').length,
  active: all('script, [onerror], [href]').length,
  cut: all('svg text').filter(outside).length,
  faint: all('h1, .note, small, .good, .bad').filter(x => contrast(getComputedStyle(x).color) < 4.5).length,
  empty: !all('svg .curve').some(each => each.getBoundingClientRect().width > 100),
};
"""


@pytest.fixture(scope="module")
def browser():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (program and driver):
        skip_outside_ci("Chromium or ChromeDriver is not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = program
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    for flag in (*FLAGS.split(), "disable-sync", "disable-dev-shm-usage", *["no-sandbox"][:as_root]):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as chromium:
        yield chromium


def look_at(browser, path):
    """Returns the text that a reader sees."""
    browser.get(path.absolute().as_uri())
    for width, scheme in ((1280, "light"), (1280, "dark"), (320, "light"), (390, "dark")):
        screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        wish = {"name": "prefers-color-scheme", "value": scheme}
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": [wish]})
        seen = browser.execute_script(LOOK)
        assert seen.pop("dark") == (scheme == "dark")
        assert not any(seen.values()), (width, scheme, seen)
    assert browser.get_log("browser") == []
    return browser.execute_script("return document.body.innerText")


@pytest.mark.parametrize("kind", kinds.KINDS)
def test_a_run(browser, kind):
    text = look_at(browser, kind() / "report.html")
    has_names = kind not in (kinds.labels, kinds.autoencoder, kinds.many_classes)
    assert (kinds.MARKUP in text) == has_names
    assert "the baseline" in text


def test_a_comparison(browser, cli):
    kinds.prices()
    source = f"{{table: {{path: t.csv, target: price, ignore: ['{kinds.MARKUP}']}}}}"
    kinds.train(source, "[dense: 4, relu, dense: $outputs]", "optimizer=sgd", out="other" * 30)
    cli("report", "run", "other" * 30)
    assert kinds.MARKUP in look_at(browser, Path("comparison.html"))
