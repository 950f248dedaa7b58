"""Merges one config over another. Maps merge, while lists and components of another type replace."""

import os
from pathlib import Path
from typing import Any, get_args

from cltrain.spec.component import Component, split_component
from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Place, Problem, describe
from cltrain.spec.reader import read_file
from cltrain.spec.values import Map, as_map, place_of

_MAX_EXTENDS = 32

Schema = type[Options] | None
"""What a value will be validated as, where that is known."""


def schema_of(schema: Schema, key: str) -> Schema:
    """The options or kind of component that a field holds, alone or in a list."""
    pending = [schema.model_fields[key].annotation] if schema and key in schema.model_fields else []
    for annotation in pending:
        if isinstance(annotation, type) and not get_args(annotation) and issubclass(annotation, Options):
            return annotation
        pending += get_args(annotation)
    return None


def is_kind(schema: Schema) -> bool:
    return schema is not None and issubclass(schema, Component) and not schema.type_name


def open_component(entry: Any, kind: Any, place: Place | None) -> tuple[type[Component], Map, Place | None]:
    """The entry's class, its options as a map, and the place of its name."""
    name, argument, at = split_component(entry, kind.kind)
    component = kind.find(name)
    if component is None:
        raise ConfigError(kind.unknown(name).under("", at or place))
    return component, component.spell_out(argument, at or place), at or place


def written_key(entries: Map, key: str, schema: Schema) -> str:
    """The key of `entries` that means the same option as `key`; `key` itself if there is none."""
    aliases = schema.aliases if schema else {}
    return next((each for each in entries if aliases.get(each, each) == aliases.get(key, key)), key)


def merge(base: Any, new: Any, schema: Schema, places: tuple[Place | None, Place | None]) -> Any:
    """`places` are those of the two values."""
    if is_kind(schema):
        try:
            old_class, old_options, _ = open_component(base, schema, places[0])
            new_class, new_options, at = open_component(new, schema, places[1])
        except ConfigError:
            return new  # Validation reports whatever is wrong with it.
        if old_class is not new_class:
            return new
        return Map(at).put(new_class.type_name, merge(old_options, new_options, new_class, places), at)
    if not isinstance(base, dict) or not isinstance(new, dict):
        return new
    inherited, merged = as_map(base), as_map(base)
    merged.place = as_map(new).place
    for key, value in new.items():
        old_key, place = written_key(inherited, key, schema), place_of(new, key)
        if old_key in inherited:
            both = inherited.places[old_key], place
            value = merge(inherited.pop(old_key), value, schema_of(schema, key), both)
            merged = merged if old_key == key else merged.without(old_key)
        merged.put(key, value, place)
    return merged


def as_config(document: Any, source: str) -> Map:
    if not isinstance(document, Map):
        message = f"expected a config with the keys 'data' and 'model', found {describe(document)}."
        raise ConfigError(Problem(message, Place(source)))
    return document


def read_extended(path: Path, schema: Schema, problems: list[Problem], chain: tuple[Path, ...] = ()) -> Map:
    """The file's config over those that it `extends`."""
    config = as_config(read_file(path, problems), str(path))
    if "extends" not in config:
        return config
    parent, chain = config["extends"], (*chain, path)
    # Unlike pathlib's, these functions raise nothing for an unknown user or a name that is too long.
    if not isinstance(parent, str):
        message = f"expected the path of one config, found {describe(parent)}."
    elif not os.path.isfile(base := path.parent / os.path.expanduser(parent)):  # noqa: PTH111, PTH113
        message = f"there is no file {base}. The path is relative to this config."
    elif base.resolve() in [each.resolve() for each in chain]:
        message = f"the files extend each other: {' > '.join(map(str, [*chain, base]))}."
    elif len(chain) > _MAX_EXTENDS:
        message = f"more than {_MAX_EXTENDS} files extend one another."
    else:
        inherited = read_extended(base, schema, problems, chain)
        return merge(inherited, config.without("extends"), schema, (None, None))
    raise ConfigError(*problems, Problem(message, config.places["extends"], "extends"))
