"""The public Python names, and the examples of docs/python.md as they stand there."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import cltrain

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/python.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_public_names_are_those_of_the_page():
    assert set(cltrain.__all__) == {"fit", "load", *re.findall(r"`cltrain\.([A-Z]\w+)`", PAGE)}
    assert all(callable(getattr(cltrain, name)) for name in cltrain.__all__)
    assert set(cltrain.__all__) <= set(dir(cltrain))


def test_the_first_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "configs", "configs")
    names = {}
    exec(EXAMPLES[0], names)
    assert names["metrics"]["accuracy"] > 0.7
    assert names["outputs"].shape == (2, 10)
    assert (tmp_path / "model.onnx").stat().st_size > 100_000


def test_a_type_checker_accepts_the_examples_and_finds_misuse(tmp_path):
    assert (ROOT / "cltrain/py.typed").is_file()
    misuse = "cltrain.Layr\ncltrain.load().evaluate(3)\nSnake().build(1, sin(1))\n"
    (tmp_path / "user.py").write_text("\n".join([*EXAMPLES, misuse]), encoding="utf-8")
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "user.py"]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"error: .*\[(.*)\]$", output, re.MULTILINE) == ["attr-defined", "arg-type", "arg-type"]
