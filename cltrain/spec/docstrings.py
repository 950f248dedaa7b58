"""The text that describes options and components to users."""

import ast
import functools
import inspect
import itertools
import sys

from pydantic import BaseModel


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
