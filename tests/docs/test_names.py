"""Whatever the manual names exists: links, commands, flags, config keys and files. Nothing is run."""

import functools
import re

import pytest
import typer

from cltrain.cli.app import app
from cltrain.errors import InputError
from cltrain.experiment.config import load_experiment, parse_experiment
from cltrain.spec.examples import example_names
from tests.docs.pages import PAGES, ROOT, blocks, changed_files, commands, is_override, prose, read

_APP = typer.main.get_command(app)
FLAGS = {
    name: {"--help", *(flag for each in command.params for flag in each.opts)}
    for name, command in {"": _APP, **_APP.commands}.items()
}
OTHERS_FLAGS = {"--bind-to", "-m"}  # Of mpirun and pytest.
BASE = {"data": "data: {source: fashion_mnist_sample}\n", "model": "model: [flatten, dense: $outputs]\n"}
_FOLDERS = ("cltrain", "configs", "recipes", "tests", "docs", ".ci")
_SOURCE_FILE = r"[\w./-]+\.(py|cl)|(cltrain|configs|recipes|tests|docs|\.ci)/[\w./-]*|\w+/\w+\.json"


@functools.cache
def _paths():
    found = (path for folder in _FOLDERS for path in (ROOT / folder, *(ROOT / folder).rglob("*")))
    return [f"/{path.relative_to(ROOT).as_posix()}" for path in found]


def _flags_in(words):
    return {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)}


@functools.cache
def _script_flags(pattern):
    return {flag for file in ROOT.glob(pattern) for flag in re.findall(r'"(--[\w-]+)"', read(file))}


def _refusal(load, *arguments):
    try:
        load(*arguments)
    except InputError as error:
        return [str(error)]
    return []


def link_faults(text, folder):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(text)):
        name, _, anchor = link.partition("#")
        if not (folder / name).exists():
            yield f"no file for the link {link}"
        elif anchor:
            titles = re.findall(r"^#+ (.*)", prose(read(folder / name) if name else text), re.MULTILINE)
            if anchor not in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]:
                yield f"no heading for the link {link}"


def yaml_faults(text):
    """A fragment is completed. A config that extends another is read as if it lay in configs/."""
    if base := re.match(r"extends: (\S+)\n", text):
        text = read(ROOT / "configs" / base[1]) + text[base.end() :]
    if text.startswith("data:") and "source:" not in text:
        text = text.replace("data:", "data:\n  source: {table: {path: a.csv, target: y}}", 1)
    lacking = (line for key, line in BASE.items() if not re.search(f"^{key}:", text, re.MULTILINE))
    return _refusal(parse_experiment, text + "".join(lacking))


def key_faults(key):
    """Any value will do, since only an unknown key is told that it is unknown."""
    refusals = _refusal(load_experiment, ROOT / "configs/search.yaml", [f"{key}=1"])
    return [each for each in refusals if re.search("unknown (key|option)", each)]


def command_faults(words):
    for word in words:
        is_ours = "NAME" not in word and re.fullmatch(_SOURCE_FILE, word)
        if is_ours and not any(path.endswith(f"/{word.strip('/')}") for path in _paths()):
            yield f"no file {word}"
    if words[:2] == ["python", "-m"] and re.fullmatch(r"(tests|docs)(\.\w+)+", words[2]):
        script = words[2].replace(".", "/") + ".py"
        if not (ROOT / script).is_file():
            yield f"no file {script}"
        yield from (f"{script} has no {flag}" for flag in _flags_in(words[3:]) - _script_flags(script))
    if "cltrain" not in words[:-1]:
        return
    name, *rest = words[words.index("cltrain") + 1 :]
    name, rest = ("", [name]) if name.startswith("-") else (name, rest)
    if name not in FLAGS:
        yield f"no command {name}"
        return
    yield from (f"{name} has no {flag}" for flag in _flags_in(rest) - FLAGS[name])
    if name != "init" and (overrides := list(filter(is_override, rest))):
        config = rest[0] if rest[0].removesuffix(".yaml") in example_names() else "configs/cnn.yaml"
        yield from _refusal(load_experiment, ROOT / config, overrides)


def faults(text, folder):
    yield from link_faults(text, folder)
    for block in blocks(text):
        if block.language == "yaml" and not block.excuse:
            yield from yaml_faults(block.text)
        elif block.language == "diff":
            assert changed_files(block.text)
        elif block.language == "sh":
            for words in commands(block.text):
                yield from command_faults(words)
    known = OTHERS_FLAGS.union(*FLAGS.values(), _script_flags("tests/benchmarks/*.py"))
    for span in set(re.findall(r"`([^`]+)`", prose(text))):
        words = span.split()
        if words and not re.match(r"cltrain [A-Z]", span):
            yield from command_faults(words)
        if span.startswith("-"):
            yield from (f"no flag {flag}" for flag in _flags_in(words) - known)
        if key := re.match(r"(data|train|optimizer|sweep)\.(?!yaml|csv)[a-z_]+", span):
            yield from key_faults(key[0])


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_a_page_names_only_what_exists(page):
    assert list(faults(read(page), page.parent)) == []


def test_the_readme_links_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name}) |" not in read(PAGES[0])] == []


@pytest.mark.parametrize(
    "text",
    [
        "[a](nowhere.md)",
        "[a](data.md#nowhere)",
        "`cltrain train a.yaml`",
        "`--nothing`",
        "`train.epoch`",
        "`tests/nothing.py`",
        "`python -m tests.benchmarks.compare --nothing`",
        "```yaml\ntrain: {epoch: 1}\n```",
        "```sh\ncltrain fit configs/nothing.yaml\n```",
        "```sh\ncltrain fit my.yaml optimizer.rate=1\n```",
        "<!-- not run: it needs Slurm -->\n```sh\nsrun --mpi=pmix cltrain fit my.yaml --top 3\n```",
    ],
)
def test_each_kind_of_fault_is_found(text):
    assert len(list(faults(text, ROOT / "docs"))) == 1
