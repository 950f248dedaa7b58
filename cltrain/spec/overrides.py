"""`key.key=value` from the command line."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cltrain.spec.component import split_component
from cltrain.spec.merging import Schema, is_kind, merge, open_component, schema_of, written_key
from cltrain.spec.problems import ConfigError, Place, Problem, describe, fold, suggest
from cltrain.spec.reader import read_text
from cltrain.spec.values import List, Map, as_list, as_map, as_typed, plain

SpellOut = Callable[[str, Any, Place | None], Map]
"""Turns the name and argument of a layer or block, which no schema describes, into its options."""


class StoredOverride(str):
    """An override of an earlier command. Its paths are relative to where that ran, if that still exists."""

    folder: Path

    def __new__(cls, text: str, folder: Path) -> "StoredOverride":
        typed = super().__new__(cls, text)
        typed.folder = folder
        return typed

    @staticmethod
    def folder_of(text: str) -> Path:
        return text.folder if isinstance(text, StoredOverride) and text.folder.is_dir() else Path.cwd()


@dataclass(frozen=True)
class Override:
    keys: tuple[str, ...]
    value: Any
    place: Place

    @staticmethod
    def keys_of(path: str) -> tuple[str, ...]:
        return tuple(path.strip().replace("[", ".").replace("]", "").split("."))

    @classmethod
    def parse(cls, text: str, problems: list[Problem]) -> "Override":
        place = Place(f"override '{text}'", 0, StoredOverride.folder_of(text))
        path, equals, value = text.partition("=")
        keys = cls.keys_of(path)
        if not equals or not all(keys):
            raise ConfigError(Problem("expected key=value with no spaces, such as train.epochs=3.", place))
        if not value.strip():
            raise ConfigError(Problem("expected a value after the '='. For none, write null.", place))
        # On a command line '#' starts no comment.
        is_text = "#" in value and value.lstrip()[0] not in "[{'\""
        quoted = "'{}'".format(value.replace("'", "''"))
        return cls(keys, read_text(quoted if is_text else value, place, problems), place)

    def apply(self, config: Map, schema: Schema, spell_out: SpellOut) -> Map:
        """A changed copy: parts of a config may be shared through YAML's aliases."""
        try:
            return _Editor(self, spell_out).set(config, self.keys, schema, None)
        except ConfigError as failure:
            raise ConfigError(*(problem.under("", self.place) for problem in failure.problems)) from None


class _Editor:
    def __init__(self, override: Override, spell_out: SpellOut):
        self._value = override.value
        self._place = override.place
        self._spell_out = spell_out

    def set(self, node: Any, keys: Sequence[str], schema: Schema, place: Place | None) -> Any:
        if not keys:
            return merge(node, self._value, schema, (place, self._place))
        if isinstance(node, list):
            return self._in_list(as_list(node), keys, schema)
        if is_kind(schema):
            return self._in_component(node, keys, schema, place)
        if node is not None and not isinstance(node, dict):
            raise ConfigError(Problem(f"cannot set '{keys[0]}' inside the value {describe(node)}."))
        entries = as_map(node) if node else Map(self._place)
        key = written_key(entries, keys[0], schema)
        old, at = entries.get(key), entries.places.get(key)
        if key not in entries and len(keys) > 1 and schema and key in schema.model_fields:
            field, inner = schema.model_fields[key], schema_of(schema, key)
            if is_kind(inner) and not field.is_required():
                old = plain(field.get_default(call_default_factory=True))
        new = self.set(old, keys[1:], schema_of(schema, key), at)
        return entries.put(key, new, at if at and len(keys) > 1 else self._place)

    def _in_component(self, node: Any, keys: Sequence[str], kind: Any, place: Place | None) -> Map:
        named = kind.find(keys[0])
        if node is None and named is None:
            message = f"the config names no {kind.kind} here, so there is none to set '{keys[0]}' of."
            raise ConfigError(Problem(f"{message} Name it first."))
        component, options, at = open_component(keys[0] if node is None else node, kind, place or self._place)
        if named and keys[0] not in component.model_fields:
            if named is not component:
                component, options, at = named, Map(self._place), self._place
            keys = keys[1:]
            if not keys:
                new = component.spell_out(self._value, self._place)
                return Map(at).put(component.type_name, merge(options, new, component, (at, at)), at)
        return Map(at).put(component.type_name, self.set(options, keys, component, at), at)

    def _in_list(self, items: List, keys: Sequence[str], schema: Schema) -> List:
        index, keys = _index(items, keys[0]), keys[1:]
        item, place = items[index], items.places[index]
        if not keys:
            items[index], items.places[index] = self._value, self._place
        elif schema or isinstance(item, list):
            items[index] = self.set(item, keys, schema, place)
        else:
            name, argument, _ = split_component(item, "layer")
            options = self._spell_out(name, argument, place)
            if fold(keys[0]) == fold(name) and keys[0] not in options:
                keys = keys[1:]
            if keys:
                options = self.set(options, keys, None, place)
            else:
                options = merge(options, self._spell_out(name, self._value, self._place), None, (None, None))
            items[index] = Map(place).put(name, options, place)
        return items


def _index(items: List, key: str) -> int:
    """The item with this position, this `name`, or else this type."""
    if key.removeprefix("-").isdecimal():
        if not -len(items) <= int(key) < len(items):
            raise ConfigError(Problem(f"there is no item {key}: the list has items 0 to {len(items) - 1}."))
        return int(key)
    types: dict[str, list[int]] = {}
    named: dict[str, int] = {}
    for index, item in enumerate(items):
        name, argument = next(iter(item.items())) if isinstance(item, dict) and item else (str(item), None)
        if isinstance(argument, dict) and "name" in argument:
            named[str(as_typed(argument["name"]))] = index
        types.setdefault(name, []).append(index)
    if key in named:
        return named[key]
    found = [index for name, indices in types.items() if fold(name) == fold(key) for index in indices]
    if len(found) > 1:
        raise ConfigError(Problem(f"items {', '.join(map(str, found))} are all '{key}'. Give one's index."))
    if not found:
        raise ConfigError(Problem(f"no item is named '{key}'. {suggest(key, [*named, *types], 'items')}"))
    return found[0]
