"""JSON Schema (draft 7) for options as a config has them, described by their docstrings.

Pydantic's own schema describes the validated objects, and so knows nothing of a component's three forms.
"""

import ast
import functools
import inspect
import itertools
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from cltrain.spec.component import Component
from cltrain.spec.expressions import EXPRESSION
from cltrain.spec.merging import is_kind
from cltrain.spec.options import Also, Options
from cltrain.spec.problems import fold
from cltrain.spec.values import plain

Json = dict[str, Any]

ONE_KEY: Json = {"type": "object", "minProperties": 1, "maxProperties": 1}
_TEXT = ["string", "number", "boolean"]  # Where text is expected, 010 and true stay as typed.
_TYPES = {NoneType: "null", bool: "boolean", int: "integer", float: "number", str: _TEXT, Path: _TEXT}
_LIMITS = {"gt": "exclusiveMinimum", "ge": "minimum", "lt": "exclusiveMaximum", "le": "maximum"}
_LIMITS |= {"min_length": "minItems", "max_length": "maxItems"}


def any_spelling(names: Iterable[str]) -> str:
    """A pattern for these names in any letter case, with underscores anywhere."""
    spelled = (
        "_*".join(f"[{c}{c.upper()}]" if c.isalpha() else re.escape(c) for c in fold(name)) for name in names
    )
    return f"^_*({'|'.join(spelled)})_*$"


def reference(name: str) -> Json:
    return {"$ref": f"#/definitions/{name}"}


def any_of(choices: Iterable[Json]) -> Json:
    flat = [
        each for choice in choices for each in (choice["anyOf"] if set(choice) == {"anyOf"} else [choice])
    ]
    return flat[0] if len(flat) == 1 else {"anyOf": flat}


def by_name(forms: Mapping[str, tuple[Json, str]]) -> Json:
    """A bare name, or a map of one name to its argument. `forms` has each one's argument and description."""
    named = ONE_KEY | {
        "properties": {name: _described(*each) for name, each in forms.items()},
        "patternProperties": {any_spelling([name]): form for name, (form, _) in forms.items()},
        "additionalProperties": False,
    }
    bare = [{"const": name, "description": text} for name, (_, text) in forms.items()]
    return any_of([*bare, {"type": "string", "pattern": any_spelling(forms)}, named])


class SchemaWriter:
    def __init__(self, definitions: Json, known: Mapping[Any, Json], expressions: bool = False):
        """`known` has the schemas of types that their own validator reads, by that validator. With
        `expressions`, any value may be a `$variable` or arithmetic, as in layers."""
        self._definitions, self._known, self._expressions = definitions, known, expressions
        self._prefix = "model." if expressions else ""
        definitions["expression"] = {"type": "string", "pattern": EXPRESSION}

    def options(self, cls: type[Options]) -> Json:
        properties = {name: self._option(cls, name) for name in cls.option_names()}
        properties |= {alias: properties[name] for alias, name in cls.aliases.items() if name in properties}
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        # Outside the lists of layers, a missing option may come from the config that this one extends.
        required = [name for name, field in cls.model_fields.items() if field.is_required()]
        required = [name for name in required if name not in cls.aliases.values()]
        return schema | ({"required": required} if required and self._expressions else {})

    def value(self, annotation: Any, metadata: Iterable[Any] = ()) -> Json:
        schema = self._annotated(annotation, metadata)
        return any_of([schema, reference("expression")]) if self._expressions and schema else schema

    def component(self, base: type[Component]) -> Json:
        """`name`, `name: first_option` or `name: {options}`."""
        key = self._prefix + base.__name__
        if key not in self._definitions:
            self._definitions[key] = {}  # Components may hold others of their kind.
            found = base.registered().items()
            self._definitions[key] = by_name({k: (self._argument(x), description(x)) for k, x in found})
        return reference(key)

    def _argument(self, cls: type[Component]) -> Json:
        key = f"{self._prefix}{cls.kind}.{cls.type_name}"
        if key not in self._definitions:
            self._definitions[key] = {}
            options = self.options(cls)
            forms = [options, {"type": "null"}]
            if len(cls.option_names()) > len(cls.common_options):
                first = options["properties"][cls.option_names()[0]]
                forms.append({"not": {"type": "object"}, "allOf": [first]})
            self._definitions[key] = {"anyOf": forms}
        return reference(key)

    def _option(self, cls: type[Options], name: str) -> Json:
        field = cls.model_fields[name]
        schema = _described(self.value(field.annotation, field.metadata), option_description(cls, name))
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        return schema if default is None else schema | {"default": shortest(default)}

    def _annotated(self, annotation: Any, metadata: Iterable[Any] = ()) -> Json:
        notes = [
            each for note in metadata for each in (note.metadata if isinstance(note, FieldInfo) else [note])
        ]
        if get_origin(annotation) is Annotated:
            return self._annotated(get_args(annotation)[0], [*get_args(annotation)[1:], *notes])
        for validator, schema in self._known.items():
            if any(note is validator for note in notes):
                return schema
        limits = {
            word: getattr(note, attribute)
            for note in notes
            for attribute, word in _LIMITS.items()
            if getattr(note, attribute, None) is not None
        }
        others = [self._annotated(note.form) for note in notes if isinstance(note, Also)]
        return any_of([self._type(annotation) | limits, *others])

    def _type(self, annotation: Any) -> Json:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin in (Union, UnionType):
            return any_of(map(self._annotated, arguments))
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin is tuple and ... not in arguments:
            items = [self.value(argument) for argument in arguments]
            return {"type": "array", "items": items, "minItems": len(items), "maxItems": len(items)}
        if origin in (list, tuple):
            return {"type": "array", "items": self.value(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": self.value(arguments[1])}
        if isinstance(annotation, type) and issubclass(annotation, Component) and is_kind(annotation):
            return self.component(annotation)
        if isinstance(annotation, type) and issubclass(annotation, Options):
            return self.options(annotation) | {"title": annotation.__name__}
        return {"type": _TYPES[annotation]} if annotation in _TYPES else {}


def _described(schema: Json, text: str) -> Json:
    schema = {"allOf": [schema]} if "$ref" in schema else schema  # Draft 7 ignores all beside a $ref.
    return schema | ({"description": text} if text else {})


def shortest(value: Any) -> Any:
    """A value as a config would have it, with what is left at its default left out."""
    if isinstance(value, list | tuple):
        return [shortest(item) for item in value]
    if not isinstance(value, Options):
        return plain(value)
    given = {name: shortest(item) for name, item in value if name in value.model_fields_set}
    if isinstance(value, Component):
        return {value.type_name: given} if given else value.type_name
    return given


def description(cls: type) -> str:
    """A class's own docstring, with each paragraph on one line."""
    return _unwrapped(vars(cls).get("__doc__") or "")


def option_description(cls: type[BaseModel], option: str) -> str:
    """The string under the option, in the nearest class that has one; else its `Field` description.

    Pydantic can collect these too, but it would read the source at every start.
    """
    texts = (_strings_under_fields(base.__module__).get((base.__name__, option)) for base in cls.__mro__)
    return _unwrapped(next(filter(None, texts), cls.model_fields[option].description or ""))


def _unwrapped(text: str) -> str:
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in inspect.cleandoc(text).split("\n\n"))


@functools.cache
def _strings_under_fields(module: str) -> dict[tuple[str, str], str]:
    try:
        tree = ast.parse(inspect.getsource(sys.modules[module]))
    except (KeyError, OSError, TypeError):
        return {}
    found = {}
    for owner in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)):
        for pair in itertools.pairwise(owner.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[owner.name, name] = text
    return found
