"""Runs each page's blocks in order, in a folder of its own."""

import os
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from cltrain.cli import main
from tests.docs import stand_ins
from tests.docs.pages import PAGES, ROOT, blocks, changed_files, commands, read

pytestmark = pytest.mark.slow

ONLY_CHECKED = ("pip", "python", "export")
"""Installing, testing and benchmarking, with the variables for those."""
SHORT = {
    "fit": ["train.max_steps=2"],
    "sweep": ["train.max_steps=2", "sweep.trials=2"],
    "find-lr": ["--steps", "20"],
    "tune": ["--candidates", "2"],
}
ON_NUMPY = ("fit", "sweep", "find-lr", "eval", "explain", "predict", "report")


@pytest.fixture
def cltrain(cli, monkeypatch, tmp_path, capsys, device_choice):
    def run(words):
        name, *rest = words[: words.index(">")] if ">" in words else words
        for before, word in pairwise([name, *rest]):
            if before != "-o":
                stand_ins.provide(word, run)
        if name in ("eval", "export", "report") and not rest and not Path("runs").exists():
            stand_ins.provide("runs/cnn-1", run)
        device = "numpy" if name in ON_NUMPY else device_choice if name in ("bench", "tune") else None
        status = main([name, *rest, *SHORT.get(name, ()), *(("--device", device) if device else ())])
        assert status == 0, f"cltrain {' '.join(words)}\n{capsys.readouterr().err}"

    def no_download(*arguments, **options):
        pytest.fail("a block would download a data set")

    monkeypatch.setenv("CLTRAIN_CACHE_DIR", str(tmp_path / ".cache"))
    monkeypatch.setattr("pooch.create", no_download)
    stand_ins.shrink_the_sample(monkeypatch)
    stand_ins.copy_examples(ROOT)
    return run


def is_run(block):
    if block.language == "sh":
        return not block.excuse and any(words[0] not in ONLY_CHECKED for words in commands(block.text))
    is_whole_config = "source: fashion_mnist_sample" in block.text and "\nmodel:" in block.text
    return not block.excuse and (block.language == "python" or is_whole_config)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(map(is_run, blocks(read(page))))], ids=lambda page: page.name
)
def test_a_pages_blocks_run(page, cltrain):
    for _, language, text in filter(is_run, blocks(read(page))):
        if language == "sh":
            for program, *words in commands(text):
                if program not in ONLY_CHECKED:
                    assert program == "cltrain", f"{program} cannot run here: mark its block as not run"
                    cltrain(words)
        elif language == "python":
            for word in re.findall(r'"(.*?)"', text):
                stand_ins.provide(word, cltrain)
            exec(text, {})
        else:
            Path("block.yaml").write_text(text, encoding="utf-8")
            cltrain(["fit", "block.yaml"])


EXTENDED = """
from cltrain.cli import main
from cltrain.engine import conv2d, grad, open_device
from cltrain.engine.graph.ops import atan
from cltrain.interop.onnx.exporter.operators import PRIMITIVE_RULES
from tests.engine.compare import check, normal_arrays

def passes(t):
    y = atan(conv2d(t["x"], t["k"], padding=((1, 1), (0, 1))))
    return {"y": y, **dict(zip(("dx", "dk"), grad(y.sum(), [t["x"], t["k"]])))}

device = open_device("cpu")
program = check(device, passes, normal_arrays(x=(3, 7, 5, 3), k=(3, 2, 3, 19)))
assert "PlainTiles" in "".join(program.sources().values())
assert "atan" in PRIMITIVE_RULES
model = "model=[flatten, layer_scale: 0.5, dense: $outputs]"
assert main(["fit", "configs/mlp.yaml", model, "train.max_steps=2", "--device", "numpy"]) == 0
assert main(["export"]) == 0
"""


def test_the_changes_of_extending_work(tmp_path, device_choice):
    for folder in ("cltrain", "configs"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    diff = "".join(each.text for each in blocks(read(ROOT / "docs/extending.md")) if each.language == "diff")
    for name, text in changed_files(diff).items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    folders = filter(None, [str(tmp_path), str(ROOT), os.environ.get("PYTHONPATH")])
    paths = {"PYTHONPATH": os.pathsep.join(folders), "CLTRAIN_CACHE_DIR": str(tmp_path / "cache")}
    subprocess.run([sys.executable, "-c", EXTENDED], cwd=tmp_path, env=os.environ | paths, check=True)
