"""The documents of a corpus: pieces of plain text, and the texts and chats of JSON files."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from cltrain.data.images.files import ImageFile, walk_files
from cltrain.data.tables.delimited import numbered_lines
from cltrain.errors import InputError
from cltrain.interop.huggingface.language import Messages, is_answer

_PLAIN, _JSON_LINES, _JSON = (".txt", ".md"), (".jsonl", ".ndjson"), ".json"
_NO_TEXT = (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet", ".pdf", ".doc", ".docx", ".rtf", ".zip")
_NOTICE = re.compile(r"(readme|licen[cs]e)\b", re.IGNORECASE)
_ROLES = ("system", "user", "assistant", "tool")
_PIECE, _MOST_NAMED = 2**12, 10
# Tokenizers join a run of spaces and line ends, and a word with the space before it.
_CUTS = re.compile(r"(?<=\n)(?=\S)"), re.compile(r"(?<=\S)(?= \S)"), re.compile(r"(?<=\S)(?=\S)")


class Document(NamedTuple):
    place: str
    content: str | Messages
    is_whole: bool = True
    """False for a piece of a file that goes on."""


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_json(path: Path) -> bool:
    return _suffix(path) in (*_JSON_LINES, _JSON)


def is_plain_text(path: Path) -> bool:
    return _suffix(path) in _PLAIN


def corpus_files(path: Path) -> tuple[list[ImageFile], list[str]]:
    """Those that belong to it, and the paths of a folder's others."""
    if not path.is_dir():
        return [ImageFile(str(path), (), path.name)] * path.is_file(), []
    files, others = [], []
    for file in walk_files(path, bool):
        # A .json file beside the corpus is often about it.
        is_text = _suffix(own := Path(file.path)) in (*_PLAIN, *_JSON_LINES) or (
            is_json(own) and not first_keys(own).isdisjoint(("text", "messages"))
        )
        if is_text and not _NOTICE.match(file.name):
            files.append(file)
        else:
            others.append(file.path)
    return files, others


def first_keys(path: Path, encoding: str | None = None) -> set[str]:
    """Of a JSON file's first record, without those that are null."""
    with suppress(InputError, ValueError, OSError, StopIteration):
        if isinstance(record := next(_records(path, encoding))[1], dict):
            return {key for key, value in record.items() if value is not None}
    return set()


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


def _role(message: dict[str, Any]) -> str:
    return str(message.get("role")).strip().lower()


def checked_messages(messages: Any) -> list[dict[str, Any]]:
    """Raises a ValueError."""
    if not isinstance(messages, list) or not messages or not all(isinstance(x, dict) for x in messages):
        raise ValueError("expected 'messages' to list objects with 'role' and 'content'")
    for each in messages:
        if _role(each) not in _ROLES:
            raise ValueError(
                f"expected a 'role' among {', '.join(_ROLES)}, found {json.dumps(each.get('role'))[:40]}"
            )
    return [
        each | {"role": _role(each), "content": _text(each.get("content"), "a message's 'content'")}
        for each in messages
    ]


def _content(record: Any) -> str | Messages:
    """Raises a ValueError."""
    if isinstance(record, Exception):
        raise ValueError(f"it is not valid JSON: {getattr(record, 'msg', 'it is too large')}")
    if not isinstance(record, dict) or record.keys().isdisjoint(("text", "messages")):
        found = json.dumps(record, ensure_ascii=False)[:40]
        raise ValueError(f"expected an object with 'text' or 'messages', found {found}")
    if record.get("messages") is None:
        return _text(record.get("text"), "'text'")
    messages = checked_messages(record["messages"])
    if messages[0]["role"] == "assistant" or not any(map(is_answer, messages)):
        raise ValueError("expected a prompt, and then an answer with the role assistant")
    return messages


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        return error


def _records(path: Path, encoding: str | None) -> Iterator[tuple[str, Any]]:
    """Each with its place: from a line each, or from one list. A malformed one is its error."""
    lines = (each for each in numbered_lines(path, encoding) if each[1].strip())
    if (first := next(lines, None)) is None:
        return
    if not first[1].lstrip().startswith("["):
        yield from ((f"{path}:{number}", _parsed(line)) for number, line in chain([first], lines))
    elif isinstance(whole := _parsed("".join(x for _, x in numbered_lines(path, encoding))), list):
        yield from ((f"{path}, item {number}", each) for number, each in enumerate(whole, 1))
    else:
        yield f"{path}:{getattr(whole, 'lineno', 1)}", whole


def _pieces(path: Path, encoding: str | None) -> Iterator[Document]:
    """They end with a line if one is near, and else with a word."""
    text = ""
    for _, line in numbered_lines(path, encoding):
        text, start = text + line, 0
        while len(text) - start > _PIECE:
            usable = _CUTS if len(text) - start > 4 * _PIECE else _CUTS[:1]
            cuts = (each.search(text, start + _PIECE, start + 4 * _PIECE) for each in usable)
            if not (cut := next(filter(None, cuts), None)):
                break
            yield Document(str(path), text[start : (start := cut.start())], is_whole=False)
        text = text[start:]
    if text:
        yield Document(str(path), text)


def read_documents(files: Sequence[ImageFile], encoding: str | None) -> Iterator[tuple[ImageFile, Document]]:
    """Raises at the end, and names the lines that are malformed."""
    faults = []
    for file in files:
        if _suffix(path := Path(file.path)) in _NO_TEXT:
            raise InputError(f"{path}: a corpus is plain text or JSON lines. Save it as .txt or .jsonl.")
        try:
            if not is_json(path):
                yield from ((file, each) for each in _pieces(path, encoding))
                continue
            for place, record in _records(path, encoding):
                try:
                    if content := _content(record):
                        yield file, Document(place, content)
                except ValueError as fault:
                    faults.append(f"{place}: {fault}.")
        except (OSError, ValueError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"{path}: cannot read it: {getattr(error, 'strerror', error)}") from error
    if faults:
        raise refusal(faults)
