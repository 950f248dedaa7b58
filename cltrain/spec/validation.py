"""Turns pydantic's validation errors into messages in a config's own terms."""

import re
from collections import defaultdict
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from cltrain.spec.problems import ConfigError, Place, Problem, closest, describe
from cltrain.spec.values import place_of

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a finite number",
    "bool": "true or false",
    "string": "text",
    "path": "a path",
    "list": "a list",
    "tuple": "a list",
    "dict": "a map",
    "model": "a map",
}
_BOUNDS = {"gt": "above {}", "ge": "of at least {}", "lt": "below {}", "le": "of at most {}"}


def _expectation(error: ErrorDetails) -> str | None:
    context = error.get("ctx", {})
    for key, phrase in _BOUNDS.items():
        if key in context:
            return f"a number {phrase.format(f'{context[key]:.10g}')}"
    if error["type"] == "literal_error":
        return context["expected"]
    if error["type"] in ("too_short", "too_long"):
        bound = "at least {min_length}" if error["type"] == "too_short" else "at most {max_length}"
        return f"a list of {bound.format(**context)}"
    return _EXPECTED.get(error["type"].split("_")[0])


def _advice(expected: str, found: Any) -> str:
    if not isinstance(found, str):
        return ""
    if match := closest(found, re.findall(r"'([^']+)'", expected)):
        return f" Did you mean '{match}'?"
    if "number" in expected and re.fullmatch(r"\d+,\d+", found):
        return f" Write {found.replace(',', '.')} for a fraction, or [{found}] for a list."
    if "number" in expected and re.fullmatch(r"\(\d+|\([\d, ]+\)|\d+x\d+", found):
        return " A list is written in square brackets: [3, 3]."
    return ""


def _follow(data: Any, location: tuple[int | str, ...]) -> tuple[str, Place | None, Any]:
    """The path, place and value at a location. Pydantic also names union branches in it."""
    path, place = "", None
    for key in location:
        in_list = isinstance(data, list) and isinstance(key, int) and key < len(data)
        if in_list or (isinstance(data, dict) and key in data):
            path += f"[{key}]" if in_list else f".{key}"
            place = place_of(data, key) or place
            data = data[key]
    return path, place, data


def problems_of(failure: ValidationError, data: Any) -> list[Problem]:
    """One problem for each wrong value of `data`, however many union branches refused it."""
    groups: dict[tuple[str, Place | None], list[ErrorDetails]] = defaultdict(list)
    values = {}
    for error in failure.errors():
        path, place, values[path] = _follow(data, error["loc"])
        groups[path, place].append(error)
    problems = []
    for (path, place), errors in groups.items():
        if path and any(other.startswith((path + ".", path + "[")) for other, _ in groups):
            continue  # A branch that got further in is the one that was meant.
        problems += [problem.under(path, place) for problem in _explain(errors, values[path])]
    return problems


def _explain(errors: list[ErrorDetails], value: Any) -> list[Problem]:
    problems: list[Problem] = []
    expected: list[str] = []
    for error in errors:
        cause = error.get("ctx", {}).get("error")
        if isinstance(cause, ConfigError):
            problems += cause.problems
        elif cause and any(other["type"] == "literal_error" for other in errors):
            expected.append(str(cause).removeprefix("expected ").split(",")[0])
        elif cause:
            problems.append(Problem(str(cause)))
        elif error["type"] == "missing" and isinstance(value, list):
            expected.append("a longer list")
        elif error["type"] == "missing":
            problems.append(missing(str(error["loc"][-1])))
        else:
            expected.append(_expectation(error) or error["msg"].removeprefix("Input should be "))
    if problems:
        return problems
    wanted = " or ".join(dict.fromkeys(expected))
    return [Problem(f"expected {wanted}, found {describe(value)}.{_advice(wanted, value)}")]


def missing(option: str) -> Problem:
    return Problem(f"'{option}' is required. Add it.")
