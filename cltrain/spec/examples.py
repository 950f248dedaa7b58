"""The configs and recipes that come with the package."""

import os
import re
from contextlib import suppress
from pathlib import Path

from cltrain.errors import InputError, RunError
from cltrain.spec.problems import ConfigError, Place, Problem, closest
from cltrain.spec.reader import read_file

_PACKAGE = Path(__file__).resolve().parents[1]
ROOT = _PACKAGE / "shipped" if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parent
"""A wheel holds the folders inside the package, and a checkout beside it."""


def example_names() -> list[str]:
    """Names such as `configs/cnn`, with those in subfolders last."""
    files = (file for folder in ("configs", "recipes") for file in (ROOT / folder).rglob("*.yaml"))
    names = [file.relative_to(ROOT).with_suffix("") for file in files]
    own = [name for name in names if "runs" not in name.parts]
    return [name.as_posix() for name in sorted(own, key=lambda name: (len(name.parts), name))]


def summary(name: str) -> str:
    """The first sentence of the example's opening comment, skipping any commands."""
    prose: list[str] = []
    for line in (ROOT / f"{name}.yaml").read_text(encoding="utf-8").splitlines():
        text = line.removeprefix("#").strip()
        if not line.startswith("#"):
            break
        if text and not text.startswith(("cltrain ", name)):
            prose.append(text)
        elif prose:
            break
    return re.split(r"(?<=\.) (?=[A-Z])", " ".join(prose))[0]


def command_for(config: Path) -> str:
    """The command that its comments show, such as `bench` or `sweep`."""
    shown = re.search(rf"cltrain (\w+) \S*{re.escape(config.name)}", config.read_text(encoding="utf-8"))
    return shown[1] if shown else "fit"


def find_example(wanted: str) -> str:
    """The folder and the suffix may be left out."""
    names, stem = example_names(), wanted.replace("\\", "/").removesuffix(".yaml")
    found = [name for name in names if stem in (name, name.partition("/")[2])]
    if len(found) > 1:
        raise InputError(f"'{wanted}' may mean {' or '.join(found)}. Give its folder too.")
    if not found:
        meant = closest(stem, [*names, *(name.partition("/")[2] for name in names)])
        advice = f"Did you mean '{meant}'?" if meant else "`cltrain examples` lists them."
        raise InputError(f"there is no example '{wanted}'. {advice}")
    return found[0]


def refuse_uncopied_example(path: Path) -> None:
    """The docs name examples by their paths, which exist only in a checkout."""
    name = path.as_posix().removesuffix(".yaml")
    if not os.path.lexists(path) and name in example_names():
        advice = f"there is no such file here. To copy that example, run: cltrain examples {name}"
        raise ConfigError(Problem(advice, Place(str(path))))


def copy_example(name: str, folder: Path) -> dict[Path, bool]:
    """Copies it and what it extends, each to its own path under `folder`, and says which files are new.

    If one of those paths holds anything else, nothing is written.
    """
    contents = {folder / file: (ROOT / file).read_bytes() for file in _with_bases(Path(f"{name}.yaml"))}
    is_new = {path: not os.path.lexists(path) for path in contents}
    for path, content in contents.items():
        if not is_new[path] and not _has_content(path, content):
            raise InputError(
                f"{path} already exists, and differs from the example. Rename it, or give a folder with -o."
            )
        if blocking := next((each for each in path.parents if each.is_file()), None):
            raise InputError(f"{blocking}: expected a folder, found a file. Give another with -o.")
    for path in filter(is_new.get, contents):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("xb") as file:
                file.write(contents[path])
        except OSError as error:
            raise RunError(f"cannot write {path}: {error.strerror}.") from error
    return is_new


def _has_content(path: Path, content: bytes) -> bool:
    with suppress(OSError):
        return path.read_bytes() == content
    return False


def _with_bases(file: Path) -> list[Path]:
    base = read_file(ROOT / file, []).get("extends")
    return [file, *(_with_bases(Path(os.path.normpath(file.parent / base))) if base else ())]
