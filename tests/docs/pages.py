"""The manual, as blocks, commands and prose."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^(?:<!-- not run: ([^\n]+) -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    excuse: str
    """Why it is not run."""
    language: str
    text: str


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(text):
    return [Block(*found) for found in _BLOCK.findall(text)]


def prose(text):
    return _BLOCK.sub("", text)


def commands(script):
    """The words of each, without the variables that are set for it."""
    for line in re.split(r"\n|&&", script.replace("\\\n", " ")):
        words = shlex.split(line, comments=True)
        while words and re.match(r"[A-Z_]+=", words[0]):
            words.pop(0)
        if words:
            yield words


def is_override(word):
    return re.match(r"[a-z][\w.]*=", word) is not None


def changed_files(diff):
    """The new text of each file that a diff names. Its old lines must stand there exactly once."""
    files = {}
    for name, body in re.findall(r"^--- (\S+)\n((?:(?!--- ).*\n)+)", diff, re.MULTILINE):
        old, new = ("".join(x[1:] for x in body.splitlines(True) if x[0] != other) for other in "+-")
        text = files.get(name) or (read(ROOT / name) if (ROOT / name).exists() else "")
        if old:
            assert f"\n{text}".count(f"\n{old}") == 1, f"{name} does not have, once:\n{old}"
        files[name] = text.replace(f"\n{old}", f"\n{new}") if old else text + new
    return files
