"""The base of everything that a config describes by a map of options."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, PrivateAttr, ValidationError, field_validator, model_validator
from pydantic_core import PydanticKnownError

from cltrain.spec.problems import MOST_SHOWN, ConfigError, Place, Problem, closest, suggest
from cltrain.spec.validation import missing, problems_of
from cltrain.spec.values import Map, as_map, as_typed, place_of, plain, with_leaves


@dataclass(frozen=True)
class Also:
    """In a field's `Annotated`, tells the JSON Schema of another form that its validators accept."""

    form: Any


Value = TypeVar("Value")
Fitted = Annotated[Value, "fitted"]
"""A field that is learned from the data. It needs a default, and no config can set it."""


class _Written:
    """Where options came from, which has no bearing on whether they are equal."""

    def __init__(self, given: Map | None = None):
        self.given = Map() if given is None else given
        self.path = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Written)


def _settle(given: Any, value: Any) -> Any:
    """Anchors paths, and refuses what pydantic takes but YAML 1.2 does not: `no` as false, true as 1."""
    if isinstance(given, list) and isinstance(value, list | tuple) and len(given) == len(value):
        return type(value)(map(_settle, given, value)) if type(value) in (list, tuple) else value
    if isinstance(value, Path):
        if odd := re.search("[\0-\x1f\x85\u2028\u2029]", str(value)):
            raise ValueError(
                f"a path cannot hold the character U+{ord(odd[0]):04X}. In double quotes a backslash starts "
                "an escape, so use single quotes, or forward slashes."
            )
        # Path.expanduser raises for a name such as '~$book.xlsx'.
        return (getattr(given, "folder", Path()) / os.path.expanduser(value)).absolute()  # noqa: PTH111
    if isinstance(value, bool) and not isinstance(given, bool):
        raise PydanticKnownError("bool_type")
    if isinstance(given, bool) and type(value) in (int, float):
        raise PydanticKnownError("float_type")
    return value


class Options(BaseModel):
    """Validated, immutable options. All mistakes are reported together, each at its own line."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=())

    aliases: ClassVar[dict[str, str]] = {}
    """Other accepted names of options."""
    hints: ClassVar[dict[str, str]] = {}
    """For names that other tools use: our option, or a sentence of advice."""

    _written: _Written = PrivateAttr(default_factory=_Written)

    @classmethod
    def parse(cls, data: Any) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as failure:
            raise ConfigError(*problems_of(failure, None)) from None

    def to_config(self) -> Any:
        """Plain data, defaults included, that `parse` turns back into an equal object."""
        return {name: plain(getattr(self, name)) for name in self.option_names()}

    def completed_by(self, other: Self) -> Self:
        """With the other's values for all options that were not given here, at any depth."""

        def merged(own: Any, theirs: Any) -> Any:
            if isinstance(own, list) and isinstance(theirs, list) and len(own) == len(theirs):
                return list(map(merged, own, theirs)) if any(isinstance(x, Options) for x in own) else own
            return own.completed_by(theirs) if isinstance(own, Options) and type(own) is type(theirs) else own

        values = {name: getattr(other, name) for name in self.option_names()}
        given = {
            name: merged(getattr(self, name), values[name]) for name in values.keys() & self.model_fields_set
        }
        return self.model_copy(update=values | given)

    def with_paths(self, change: Callable[[Path], Path]) -> Self:
        """With every path changed, at any depth."""

        def changed(value: Any) -> Any:
            if isinstance(value, Options):
                return value.with_paths(change)
            return change(value) if isinstance(value, Path) else value

        new = {name: with_leaves(getattr(self, name), changed) for name in self.option_names()}
        return self.model_copy(update={name: x for name, x in new.items() if x != getattr(self, name)})

    def paths(self) -> list[Path]:
        found: list[Path] = []
        self.with_paths(lambda path: found.append(path) or path)  # type: ignore[func-returns-value]
        return found

    def error(self, message: str, option: str | None = None) -> ConfigError:
        """A mistake that shows only later, at the line of these options or of one of them."""
        path = self._written.path + (f".{option}" if option else "")
        return ConfigError(Problem(message, self.place_of(option), path))

    def place_of(self, option: str | None = None) -> Place | None:
        return self._written.given.places.get(option or "") or self._written.given.place

    @model_validator(mode="wrap")
    @classmethod
    def _validate(cls, data: Any, handler: Callable[[Any], Self]) -> Self:
        return data if isinstance(data, cls) else cls._from_config(data, handler)

    @classmethod
    def _from_config(cls, data: Any, handler: Callable[[Any], Self]) -> Self:
        if not isinstance(data, dict):
            return handler({} if data is None else data)
        given, problems, meant = cls._known_options(as_map(data))
        try:
            options = handler(given)
        except ValidationError as failure:
            explained = [missing(option) for option in meant]
            problems += [problem for problem in problems_of(failure, given) if problem not in explained]
        if problems:
            raise ConfigError(*problems)
        options._written = _Written(given)
        options._locate(options._own_path(), given.place)
        return options

    def _own_path(self) -> str:
        return ""

    def _locate(self, path: str, place: Place | None) -> None:
        """Tells these options, and those inside them, where in the config they are."""
        given = self._written.given
        self._written.path, given.place = path, place or given.place
        for name, written in given.items():
            value = getattr(self, name, None)
            for key, child in value.items() if isinstance(value, dict) else ():
                if isinstance(child, Options):
                    child._locate(f"{path}.{name}.{key}{child._own_path()}", place_of(written, key))
            listed = isinstance(value, list | tuple) and isinstance(written, list)
            for i, child in enumerate(value if isinstance(value, list | tuple) else [value]):
                if isinstance(child, Options):
                    places = getattr(written, "places", []) if listed else []
                    at = places[i] if i < len(places) else given.places.get(name)
                    child._locate(f"{path}.{name}{f'[{i}]' if listed else ''}{child._own_path()}", at)

    @classmethod
    def _known_options(cls, data: Map) -> tuple[Map, list[Problem], set[str]]:
        """The options under their own names, the unknown ones, and what those probably meant."""
        given, problems, meant = Map(data.place), [], set()
        for key, value in data.items():
            name, place = cls.aliases.get(key, key), data.places[key]
            if name in given:
                problems.append(Problem(f"'{name}' is given twice, under two names. Keep one.", place))
            elif name in cls.model_fields and name not in cls.fitted_names():
                given.put(name, value, place)
            elif len(problems) <= MOST_SHOWN:
                option, advice = cls._advise(key, in_file=bool(place and place.line))
                meant.add(option)
                problems.append(Problem(f"unknown option '{key}'. {advice}", place))
        return given, problems, meant

    @classmethod
    def _advise(cls, key: str, in_file: bool) -> tuple[str, str]:
        if (option := re.split("[:= ]", key)[0]) in cls.option_names():
            return option, f"Write '{option}: {key[len(option) :].lstrip(':= ')}', with a colon and a space."
        hint = cls.hints.get(key) or closest(key, [*cls.option_names(), *cls.aliases])
        if hint in cls.model_fields or hint in cls.aliases:
            return cls.aliases.get(hint, hint), f"Did you mean '{hint}'?"
        if hint:
            return "", hint
        for name, field in cls.model_fields.items():
            for section in (field.annotation, *get_args(field.annotation)):
                if key in getattr(section, "model_fields", ()):
                    fix = "indent it there" if in_file else f"write '{name}.{key}'"
                    return "", f"It belongs under '{name}': {fix}."
        return "", suggest(key, cls.option_names(), "options")

    @classmethod
    def option_names(cls) -> list[str]:
        return [name for name in cls.model_fields if name not in cls.fitted_names()]

    @classmethod
    @cache
    def fitted_names(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if "fitted" in field.metadata]

    @field_validator("*", mode="wrap")
    @classmethod
    def _read_scalars(cls, given: Any, handler: Callable[[Any], Any]) -> Any:
        try:
            return _settle(given, handler(given))
        except ValidationError as failure:
            if not any(error["type"] in ("string_type", "path_type") for error in failure.errors()):
                raise
            return _settle(given, handler(as_typed(given)))
