"""The documents of a corpus: pieces of plain text, and the texts and chats of JSON lines."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from cltrain.data.images.files import is_litter
from cltrain.data.tables.delimited import numbered_lines
from cltrain.errors import InputError
from cltrain.interop.huggingface.language import Messages

_PLAIN, _JSON_LINES = (".txt", ".md"), (".jsonl", ".ndjson")
_ROLES = ("system", "user", "assistant", "tool")
_PIECE, _MOST_NAMED = 2**12, 10


class Document(NamedTuple):
    place: str
    content: str | Messages
    is_whole: bool = True
    """False for a piece of a file that goes on."""


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_json_lines(path: Path) -> bool:
    return _suffix(path) in _JSON_LINES


def corpus_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.is_file() else []
    found = (each for each in sorted(path.rglob("*")) if _suffix(each) in (*_PLAIN, *_JSON_LINES))
    return [x for x in found if x.is_file() and not any(map(is_litter, x.relative_to(path).parts))]


def refusal(faults: Sequence[str]) -> InputError:
    more = [f"and {len(faults) - _MOST_NAMED:,} more"] * (len(faults) > _MOST_NAMED)
    start = f"{len(faults):,} of the corpus's lines cannot be used. Mend or remove them:"
    return InputError("\n  ".join([start, *faults[:_MOST_NAMED], *more]))


def _text(value: Any, what: str) -> str:
    if isinstance(value, list) and all(isinstance(x, dict) and x.get("type") == "text" for x in value):
        value = "".join(_text(part.get("text"), what) for part in value)
    if not isinstance(value, str):
        raise ValueError(f"expected text as {what}, found {json.dumps(value)[:40]}")
    return value.encode(errors="replace").decode()  # JSON can spell half of a character.


def checked_messages(messages: Any) -> list[dict[str, Any]]:
    """Raises a ValueError."""
    if not isinstance(messages, list) or not messages or not all(isinstance(x, dict) for x in messages):
        raise ValueError("expected 'messages' to list objects with 'role' and 'content'")
    for each in messages:
        if each.get("role") not in _ROLES:
            raise ValueError(
                f"expected a 'role' among {', '.join(_ROLES)}, found {json.dumps(each.get('role'))[:40]}"
            )
    return [each | {"content": _text(each.get("content"), "a message's 'content'")} for each in messages]


def parse_line(line: str) -> str | Messages:
    """Raises a ValueError."""
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON: {getattr(error, 'msg', 'it is too large')}") from None
    if not isinstance(record, dict) or record.keys().isdisjoint(("text", "messages")):
        raise ValueError(f"expected an object with 'text' or 'messages', found {line.strip()[:40]}")
    if record.get("messages") is None:
        return _text(record.get("text"), "'text'")
    messages = checked_messages(record["messages"])
    if messages[0]["role"] == "assistant" or all(each["role"] != "assistant" for each in messages):
        raise ValueError("expected a prompt, and then an answer with the role assistant")
    return messages


def _pieces(path: Path, encoding: str | None) -> Iterator[Document]:
    lines, size = list[str](), 0
    for _, line in numbered_lines(path, encoding):
        if size >= _PIECE and not line[:1].isspace():  # Tokenizers join a run of spaces and line ends.
            yield Document(str(path), "".join(lines), is_whole=False)
            lines, size = [], 0
        lines.append(line)
        size += len(line)
    if size:
        yield Document(str(path), "".join(lines))


@dataclass(frozen=True)
class Documents:
    files: Sequence[Path]
    encoding: str | None = None

    def __iter__(self) -> Iterator[Document]:
        """Raises at the end, and names the lines that are malformed."""
        faults = []
        for path in self.files:
            try:
                if not is_json_lines(path):
                    yield from _pieces(path, self.encoding)
                    continue
                for number, line in numbered_lines(path, self.encoding):
                    try:
                        if line.strip() and (content := parse_line(line)):
                            yield Document(f"{path}:{number}", content)
                    except ValueError as fault:
                        faults.append(f"{path}:{number}: {fault}.")
            except (OSError, UnicodeError) as error:
                raise InputError(f"{path}: cannot read it: {getattr(error, 'strerror', error)}") from error
        if faults:
            raise refusal(faults)

    @cached_property
    def census(self) -> tuple[int, int]:
        """The characters of plain files, and the number of chats."""
        characters = chats = 0
        for each in self:
            characters += len(each.content) * self._is_plain(each)
            chats += not isinstance(each.content, str)
        return characters, chats

    @staticmethod
    def _is_plain(document: Document) -> bool:
        return not document.place.rpartition(":")[2].isdecimal()

    def divided(self, share: float, seed: int) -> Iterator[tuple[Document, bool]]:
        """With whether each validates: the end of plain text does, and lines by a digest of their prompts.

        So copies of a text, and other answers to one question, stay on one side.
        """
        read, cut = 0, (1 - share) * self.census[0]
        for each in self:
            if self._is_plain(each):
                yield each, share > 0 and read > 0 and read + len(each.content) / 2 > cut
                read += len(each.content)
                continue
            asked = each.content
            prompt = (
                asked
                if isinstance(asked, str)
                else next((x["content"] for x in asked if x["role"] == "user"), "")
            )
            digest = hashlib.sha256(f"{seed} {' '.join(prompt.casefold().split())}".encode()).digest()
            yield each, int.from_bytes(digest[:4]) < share * 2**32
