"""YAML 1.2 to plain data with places. PyYAML parses; the values are built here, so no tag runs code."""

import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from cltrain.formats.text import WESTERN, encoding_of
from cltrain.spec.problems import ConfigError, Place, Problem
from cltrain.spec.values import Integer, List, Map, Real, Text, extent

MOST_BYTES = 1 << 20
MOST_VALUES = 20_000
_STAR = 'Text that starts with a star needs quotes: "*/bias".'
DEEPEST = 100
_TOO_DEEP = f"values are nested more than {DEEPEST} deep."
_LONG_TEXT = 1 << 14

INTEGER = re.compile(r"^([-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+)$")
REAL = re.compile(
    r"^([-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))$"
)
_WORDS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
_STANDARD_TAGS = [f"tag:yaml.org,2002:{tag}" for tag in ("str", "int", "float", "bool", "null", "map", "seq")]
# Web pages and word processors put in spaces that YAML takes for letters.
_ODD_SPACE = r"[\xa0\u2000-\u200b\u202f\u3000]"
_WRONG_SPACE = re.compile(rf""" *+(\t|{_ODD_SPACE})\s*+[^\s#]|[^#'"]*?[:-] *+({_ODD_SPACE})""")
_ESCAPE = "a backslash in double quotes starts an escape. Use single quotes."
_ADVICE = {
    "'`'": ("backticks belong to Markdown, not to YAML. Remove them.", False),
    "an alias": (f"a '*' starts an alias in YAML. {_STAR}", False),
    "escape": (_ESCAPE, False),
    "quoted scalar": ("a quote opens here and is never closed.", True),
    "simple key": ("expected 'key: value', with a space after the colon.", True),
    "mapping values are not allowed": (
        "a ':' cannot stand here. Check this line's indent, and that the line above has its ': '; "
        "text that holds ': ' needs quotes.",
        False,
    ),
}
"""By words in PyYAML's error: our message, and whether it concerns the line where the value opened."""
_BARE_COLOUR = re.compile(r"""(?:[^#'"]*[:,{] +| *)(#[0-9a-fA-F]{6})(?:[:,}]| *$| +#)""")


def read_file(path: Path, problems: list[Problem]) -> Any:
    """The file's one document. Mistakes that reading survives are added to `problems`."""
    place = Place(str(path), 0, path.absolute().parent)
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as failure:
        raise ConfigError(Problem(f"cannot read the config: {failure.strerror}.", place)) from None
    if len(content) > MOST_BYTES:
        raise ConfigError(Problem("expected a YAML config, found a file of over 1 MiB.", place))
    encoding = encoding_of(content)
    text = content.decode(encoding, "replace").removeprefix("\ufeff")
    if "\0" in text:
        raise ConfigError(Problem("expected a YAML config, found a file that is not text.", place))
    if encoding == WESTERN:
        warnings.warn(f"{place} is not UTF-8, and was read as Windows-1252.", stacklevel=1)
    return read_text(text, Place(place.source, 1, place.folder), problems)


def read_text(text: str, start: Place, problems: list[Problem]) -> Any:
    """`start` is the place of the first line; with line 0, places have no line."""
    if len(text) > MOST_BYTES:
        raise ConfigError(Problem("expected a YAML config, found a text of over 1 MiB.", start))
    return _Reader(re.sub(r"\r\n?", "\n", text), start, problems).document()


class _Parser(yaml.SafeLoader):
    def fetch_flow_collection_start(self, token: Any) -> None:
        # The scanner looks far ahead, at a cost that grows with each open bracket.
        if self.flow_level > DEEPEST:
            raise yaml.MarkedYAMLError(problem=_TOO_DEEP, problem_mark=self.get_mark())
        super().fetch_flow_collection_start(token)

    def scan_to_next_token(self) -> None:
        # PyYAML refuses tabs between tokens, which YAML allows.
        super().scan_to_next_token()
        while self.peek() == "\t":
            self.forward()
            super().scan_to_next_token()


class _Reader:
    def __init__(self, text: str, start: Place, problems: list[Problem]):
        self._text = text
        self._lines = text.split("\n")
        self._start = start
        self._problems = problems
        self._anchors: dict[str, Any] = {}
        self._values = 0

    def document(self) -> Any:
        self._check_lines()
        if len(self._text) > _LONG_TEXT and yaml.__with_libyaml__:
            # Far quicker, but its mistakes are worded otherwise: those are left to the parser below.
            known = len(self._problems)
            with suppress(yaml.YAMLError, UnicodeError):
                return self._read_with(yaml.CSafeLoader(self._text))
            del self._problems[known:]
        try:
            return self._read_with(_Parser(self._text))
        except yaml.MarkedYAMLError as failure:
            raise self._syntax_error(failure) from None
        except (OverflowError, ValueError) as failure:  # As in "C:\\Uffffffff".
            if isinstance(failure, ConfigError):
                raise
            raise self._failure(_ESCAPE, self._parser.line) from None
        except yaml.reader.ReaderError as failure:
            line = self._text.count("\n", 0, failure.position)
            message = f"the control character U+{failure.character:04X} is not allowed. Remove it."
            raise self._failure(message, line) from None

    def _read_with(self, parser: Any) -> Any:
        self._parser, self._anchors, self._values = parser, {}, 0
        parser.get_event()
        documents = []
        while parser.check_event(yaml.DocumentStartEvent):
            event = parser.get_event()
            documents.append(self._value(0))
            parser.get_event()
            if len(documents) > 1 and documents[-1] is not None:
                raise self._failure("a config is one document. Remove this '---'.", event.start_mark.line)
        return documents[0] if documents else None

    def _place(self, line: int) -> Place:
        return Place(self._start.source, self._start.line and line + 1, self._start.folder)

    def _failure(self, message: str, line: int) -> ConfigError:
        return ConfigError(*self._problems, Problem(message, self._place(line)))

    def _check_lines(self) -> None:
        is_json, wrong = self._text.lstrip().startswith("{"), []
        for number, line in enumerate(self._lines):
            if (match := _WRONG_SPACE.match(line)) and not is_json:
                odd = match[1] or match[2]
                found = "is indented with a tab" if odd == "\t" else f"has the odd space U+{ord(odd):04X}"
                wrong.append(Problem(f"the line {found}. Use plain spaces.", self._place(number)))
            elif (match := _BARE_COLOUR.match(line)) and not is_json:
                message = f"a '#' starts a comment in YAML. Put the colour in quotes: '{match[1]}'."
                wrong.append(Problem(message, self._place(number)))
        if wrong:
            raise ConfigError(*self._problems, *wrong)

    def _syntax_error(self, failure: yaml.MarkedYAMLError) -> ConfigError:
        problem, context = failure.problem or "", failure.context or ""
        line = failure.problem_mark.line if failure.problem_mark else 0
        opened = failure.context_mark.line if failure.context_mark else line
        if problem == _TOO_DEEP:
            return self._failure(problem, line)
        if "flow mapping" in context or "flow sequence" in context:
            opening, closing = "{}" if "mapping" in context else "[]"
            return self._failure(f"the '{opening}' lacks its '{closing}', or a comma between items.", opened)
        for sign, (message, is_at_opening) in _ADVICE.items():
            if sign in problem or sign in context:
                return self._failure(message, opened if is_at_opening else line)
        if "block" in context:
            message = f"this line does not line up with the entries from line {opened + 1}. Check its indent"
            return self._failure(f"{message}, and its brackets and '-'.", line)
        return self._failure(f"invalid YAML: {problem}.", line)

    def _value(self, depth: int) -> Any:
        event = self._parser.get_event()
        line = event.start_mark.line
        value: Any
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._failure(f"no finished value above is marked '&{event.anchor}'. {_STAR}", line)
            value = self._anchors[event.anchor]
            size, height = extent(value, MOST_VALUES)
            self._count(size, depth + height, line)
            return value
        self._count(1, depth, line)
        if event.tag and event.tag not in _STANDARD_TAGS:
            raise self._failure(f"a config is plain data, and takes no tag such as '{event.tag}'.", line)
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._list(depth)
        else:
            value = self._map(depth, line)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _count(self, values: int, depth: int, line: int) -> None:
        if depth > DEEPEST:
            raise self._failure(_TOO_DEEP, line)
        self._values += values
        if self._values > MOST_VALUES:
            raise self._failure(f"the config has over {MOST_VALUES:,} values, counting aliases.", line)

    def _scalar(self, event: yaml.ScalarEvent) -> Any:
        text = event.value
        if not event.style and event.tag != _STANDARD_TAGS[0] and len(text) < 100:
            if text in _WORDS:
                return _WORDS[text]
            number: Integer | Real | None = None
            if INTEGER.match(text):
                number = Integer(text, 0 if text[1:2] in ("o", "x") else 10)
            elif REAL.match(text):
                number = Real(text.replace(".", "") if text[-1] in "fFnN" else text)
            if number is not None:
                number.text = text
                return number
        value = Text(text)
        value.folder = self._start.folder
        return value

    def _list(self, depth: int) -> List:
        items = []
        while not self._parser.check_event(yaml.SequenceEndEvent):
            place = self._place(self._parser.peek_event().start_mark.line)
            items.append((self._value(depth + 1), place))
        self._parser.get_event()
        return List(items)

    def _map(self, depth: int, line: int) -> Map:
        entries, merged = Map(self._place(line)), []
        while not isinstance(key := self._parser.get_event(), yaml.MappingEndEvent):
            line = key.start_mark.line
            if isinstance(key, yaml.AliasEvent):
                raise self._failure(f"a key cannot be an alias. {_STAR}", line)
            if not isinstance(key, yaml.ScalarEvent):
                raise self._failure("expected a name before the ':'. Check the brackets.", line)
            value = self._value(depth + 1)
            if key.value == "<<" and not key.style:
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(each, Map) for each in merged):
                    raise self._failure("'<<' takes a map, or a list of maps.", line)
            elif first := entries.places.get(key.value):
                also = f" (also on line {first.line})" if first.line else ""
                self._problems.append(
                    Problem(f"'{key.value}' is repeated{also}. Keep one.", self._place(line))
                )
            else:
                entries.put(key.value, value, self._place(line))
        for inherited in merged:
            for name in [name for name in inherited if name not in entries]:
                entries.put(name, inherited[name], inherited.places[name])
        return entries
