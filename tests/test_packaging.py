"""Builds the package, and uses it in an environment of its own that borrows only the dependencies."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

import cltrain

pytestmark = pytest.mark.slow
CHECKOUT = Path(__file__).parents[1]


def run(*words, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def files_in(*folders):
    found = (file for folder in folders for file in (CHECKOUT / folder).rglob("*") if file.is_file())
    names = (file.relative_to(CHECKOUT) for file in found)
    return {name.as_posix() for name in names if not {"__pycache__", "runs"} & set(name.parts)}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The sdist, unpacked."""
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=CHECKOUT)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    return folder / f"cltrain-{cltrain.__version__}"


@pytest.fixture(scope="module")
def wheel(source):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", source.parent, cwd=source)
    return next(source.parent.glob("*.whl"))


def test_the_sdist_holds_the_project_and_nothing_else(source):
    held = {file.relative_to(source).as_posix() for file in source.rglob("*") if file.is_file()}
    top = {"CHANGELOG.md", "LICENSE", "README.md", "pyproject.toml", "PKG-INFO", ".gitignore"}
    assert held == top | files_in("cltrain", "configs", "recipes", "docs", "tests", ".ci")


def test_the_wheel_holds_the_package_and_the_examples(wheel):
    held = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    examples = {f"cltrain/shipped/{name}" for name in files_in("configs", "recipes")}
    assert held == files_in("cltrain") | examples


@pytest.mark.parametrize("way", ["wheel", "git", "editable"])
def test_a_first_run_in_an_empty_folder(way, source, wheel, tmp_path):
    home, empty, clone = tmp_path / "venv", tmp_path / "empty", shutil.copytree(source, tmp_path / "clone")
    venv.create(home, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", vars={"base": home, "platbase": home})
    borrowed = Path(paths["purelib"], "zz_dependencies.pth")
    borrowed.write_text(sysconfig.get_path("purelib"))
    if way == "git":
        author = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        for words in (["init"], ["add", "."], [*author, "commit", "-m", "Begin"]):
            run("git", *words, cwd=clone)
    what = {"wheel": [wheel], "git": [f"git+{clone.as_uri()}"], "editable": ["-e", clone]}[way]
    offline = ("--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--ignore-installed")
    run(Path(paths["scripts"], "python"), "-m", "pip", "install", *offline, *what, cwd=tmp_path)
    if way != "editable":
        shutil.rmtree(clone)

    empty.mkdir()
    command = Path(paths["scripts"], "cltrain")
    origin = run(command.with_name("python"), "-c", "import cltrain; print(cltrain.__file__)", cwd=empty)
    assert Path(origin.strip()).is_relative_to(tmp_path)
    run(command, "init", cwd=empty)
    briefly = ("train.max_steps=2", "data.validation=0.01", "data.batch_size=16", "--device", "numpy")
    assert json.loads(run(command, "fit", "config.yaml", *briefly, "--json", cwd=empty))["steps"] == 2
    listed = json.loads(run(command, "examples", "--json", cwd=empty))["examples"]
    assert {f"{name}.yaml" for name in listed} == {
        name for name in files_in("configs", "recipes") if name.endswith(".yaml")
    }
    run(command, "examples", "cnn", cwd=empty)
    assert (empty / "configs/cnn.yaml").read_bytes() == (CHECKOUT / "configs/cnn.yaml").read_bytes()
