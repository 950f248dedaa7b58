"""The page in Chromium."""

import pytest
from selenium.webdriver.support.wait import WebDriverWait

from tests.report.test_browser import browser  # noqa: F401
from tests.serve import kinds
from tests.serve.servers import serving

pytestmark = pytest.mark.slow
TABLE = """
const [names, ...rows] = [...document.querySelectorAll('tr')].map(x => [...x.cells].map(x => x.innerText));
return rows.map(row => Object.fromEntries(names.map((name, place) => [name, row[place]])));
"""


class Page:
    def __init__(self, chromium):
        self.browser = chromium

    def open(self, client):
        self.browser.get_log("browser")
        self.browser.get(client.url)
        self.wait("form")

    def all(self, selector):
        return [each for each in self.browser.find_elements("css selector", selector) if each.is_displayed()]

    def wait(self, selector):
        return WebDriverWait(self.browser, 30, 0.05).until(lambda _: self.all(selector))

    def submit(self, *values, then="table"):
        for field, value in zip(self.all("input, textarea"), values, strict=False):
            field.clear()
            field.send_keys(value)
        self.all("button")[0].click()
        return self.wait(then)

    def assert_shows(self, predictions):
        for shown, row in zip(self.browser.execute_script(TABLE), predictions, strict=True):
            for name in row.keys() - {"input"}:
                is_number = isinstance(row[name], float)
                assert (float(shown[name]) if is_number else shown[name]) == row[name]
        assert self.browser.get_log("browser") == []


@pytest.fixture
def page(browser):  # noqa: F811
    return Page(browser)


def test_a_row_with_a_photo_on_a_phone(page):
    model, _ = kinds.listings()
    photo, row = kinds.new_photos()[0].absolute(), {"the text": "so great", "size": "3"}
    screen = {"width": 320, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    with serving(model) as client:
        page.open(client)
        page.submit(str(photo), *row.values())
        page.assert_shows(client.predict(photo, rows=[row | {"photo": str(photo)}]))
    assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 320


def test_texts_behind_a_key(page):
    model, _ = kinds.text()
    texts = ["so great", "awful", "broken", "WOW", "it was Lovely"]
    with serving(model, key="secret") as client:
        page.open(client)
        assert page.submit("wrong", then="#error")[0].text == "That is not the key."
        page.submit("secret", then="textarea")
        page.browser.get_log("browser")
        page.submit("\n".join(texts))
        client.headers["Authorization"] = "Bearer secret"
        page.assert_shows(client.predict(texts=texts))


def test_photos_and_names_that_look_like_markup(page, tmp_path):
    model, files = kinds.photos()
    files[0] = files[0].rename(f"{kinds.MARKUP}.jpg")
    with serving(model) as client:
        page.open(client)
        page.submit("\n".join(str(each.absolute()) for each in files))
        page.assert_shows(client.predict(*files))
        assert kinds.MARKUP in page.all("table")[0].text
        assert len(page.all("img")) == len(page.all("figure img")) == len(files)
        [error] = page.submit(str(tmp_path / model), then="#error")
        assert error.text.startswith("model.h5: it is not an image")
        assert not page.all("table")


def test_a_forecast_from_a_file(page):
    model, [file] = kinds.forecast()
    with serving(model) as client:
        page.open(client)
        assert "store, day, sales, promo" in page.all("form")[0].text
        page.submit(str(file.absolute()))
        page.assert_shows(client.predict(file))


def test_boxes_are_drawn_on_their_photo(page):
    model, [*_, file] = kinds.boxes()
    with serving(model) as client:
        page.open(client)
        drawn, found = page.submit(str(file.absolute()), then="figure span"), client.predict(file)
        page.assert_shows(found)
    photo = page.all("figure img")[0].rect
    lefts = [(each.rect["x"] - photo["x"]) / photo["width"] * 31 for each in drawn]
    assert lefts == pytest.approx([row["left"] for row in found], abs=0.5)


def test_a_mask(page):
    model, [file] = kinds.masks()
    with serving(model) as client:
        page.open(client)
        [mask] = page.submit(str(file.absolute()), then="td img")
    assert mask.get_property("naturalWidth") == 48
