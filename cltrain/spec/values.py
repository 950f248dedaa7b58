"""Plain data that remembers where and how it was written."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from cltrain.spec.problems import Place


class Map(dict[str, Any]):
    def __init__(self, place: Place | None = None):
        self.place = place
        self.places: dict[str, Place | None] = {}

    def put(self, key: str, value: Any, place: Place | None) -> Map:
        self[key] = value
        self.places[key] = place
        return self

    def without(self, *keys: str) -> Map:
        unwanted = set(keys)
        return as_map({key: value for key, value in self.items() if key not in unwanted}, like=self)


class List(list[Any]):
    def __init__(self, items: Iterable[tuple[Any, Place | None]] = ()):
        pairs = list(items)
        super().__init__(value for value, _ in pairs)
        self.places = [place for _, place in pairs]


class Text(str):
    folder = Path()
    """What it is relative to, should it be a path."""


class Integer(int):
    text = ""


class Real(float):
    text = ""


def place_of(container: Any, key: str | int) -> Place | None:
    if isinstance(container, Map) and isinstance(key, str):
        return container.places.get(key)
    if isinstance(container, List) and isinstance(key, int):
        return container.places[key]
    return None


def as_map(entries: dict[str, Any], like: Any = None) -> Map:
    """A new Map, with the places that its keys have in `like` (by default, in `entries`)."""
    like = entries if like is None else like
    result = Map(getattr(like, "place", None))
    for key, value in entries.items():
        result.put(str(key), value, place_of(like, key))
    return result


def as_list(items: list[Any], like: Any = None) -> List:
    return List((item, place_of(items if like is None else like, i)) for i, item in enumerate(items))


def extent(value: Any, enough: int) -> tuple[int, int]:
    """How many values it holds, and how deeply nested. Each 100 letters count as one more.

    Shared parts count at each use, so counting stops once it is past `enough`.
    """
    size, height, pending = 0, 0, [(value, 0)]
    while pending and size <= enough:
        item, depth = pending.pop()
        size, height = size + 1, max(height, depth)
        if isinstance(item, str):
            size += len(item) // 100
        elif isinstance(item, dict):
            size += sum(map(len, item)) // 100
            pending += ((each, depth + 1) for each in item.values())
        elif isinstance(item, list):
            pending += ((each, depth + 1) for each in item)
    return size, height


def with_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy, places included, in which all that is no map or list has been through `change`."""
    if isinstance(value, dict):
        return as_map({key: with_leaves(item, change) for key, item in value.items()}, like=value)
    if isinstance(value, list):
        return as_list([with_leaves(item, change) for item in value], like=value)
    return change(value)


def as_typed(value: Any) -> Any:
    """Numbers as the text that was written, for where text is expected."""
    if isinstance(value, list):
        return as_list([as_typed(item) for item in value], like=value)
    if isinstance(value, bool):
        return str(value).lower()
    return getattr(value, "text", str(value)) if isinstance(value, int | float) else value


def plain(value: Any) -> Any:
    """The value in the built-in types that YAML and JSON can hold."""
    if hasattr(value, "to_config"):
        return value.to_config()
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str | Path):
        return str(value)
    if isinstance(value, Integer) and value.text.isdigit() and value.text != str(value):
        return value.text  # 010 may be a name, and still reads as 10 where a number is expected.
    if isinstance(value, Integer | Real):
        return int(value) if isinstance(value, int) else float(value)
    return value.item() if hasattr(value, "item") else value
