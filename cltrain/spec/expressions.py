"""`$variables` and arithmetic. Expressions are parsed and walked, never run as Python."""

import ast
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from cltrain.spec.problems import ConfigError, Place, Problem, describe, suggest
from cltrain.spec.values import Integer, List, Map, Real, place_of

UNKNOWN: Any = object()
"""The value of what depends on data that has not been read."""

_LONGEST = 200
VARIABLE = re.compile(r"\$([A-Za-z_]\w*)", re.ASCII)
_ARITHMETIC = re.compile(r"[\d\s.()]+([-+*/]+[\d\s.()]+)+")
EXPRESSION = rf"{VARIABLE.pattern}|^{_ARITHMETIC.pattern}$"
"""What text that `substitute` works out looks like, for the JSON Schema."""
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def substitute(value: Any, variables: Map, place: Place | None) -> tuple[Any, Place | None]:
    """Returns the value with its expressions evaluated, or UNKNOWN, and the place to name in errors."""
    if isinstance(value, dict):
        entries = Map(getattr(value, "place", place))
        for key, item in value.items():
            entries.put(key, *substitute(item, variables, place_of(value, key) or place))
        return (UNKNOWN if any(item is UNKNOWN for item in entries.values()) else entries), place
    if isinstance(value, list):
        items = List(substitute(item, variables, place_of(value, i) or place) for i, item in enumerate(value))
        return (UNKNOWN if any(item is UNKNOWN for item in items) else items), place
    if not isinstance(value, str) or not ("$" in value or _ARITHMETIC.fullmatch(value)):
        return value, place
    names = VARIABLE.findall(value)
    for name in names:
        if name not in variables:
            advice = suggest(f"${name}", [f"${known}" for known in variables], "variables")
            raise ConfigError(Problem(f"unknown variable '${name}'. {advice}", place))
    if VARIABLE.fullmatch(value):
        return variables[names[0]], variables.places[names[0]] or place
    return _calculate(value, {name: variables[name] for name in names}, place), place


def _calculate(text: str, values: dict[str, Any], place: Place | None) -> Any:
    """Exact, so that `30 * 0.1` is the whole number 3."""

    def walk(node: ast.AST) -> Fraction | None:
        operands: list[Fraction | None]
        match node:
            case ast.Constant(value=number) if type(number) in (int, float):
                return Fraction(str(number))
            case ast.Name(id=name) if name.startswith("_") and name[1:] in values:
                return None if values[name[1:]] is UNKNOWN else Fraction(str(values[name[1:]]))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                function, operands = _OPERATORS[type(op)], [walk(left), walk(right)]
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                function, operands = _OPERATORS[type(sign)], [walk(operand)]
            case _:
                raise SyntaxError
        return None if None in operands else Fraction(function(*operands))

    for name, value in values.items():
        if value is not UNKNOWN and (isinstance(value, bool) or not isinstance(value, int | float)):
            message = f"{describe(text)} needs a number for '${name}', found {describe(value)}."
            raise ConfigError(Problem(message, place))
    try:
        if len(text) > _LONGEST:
            raise SyntaxError
        result = walk(ast.parse(VARIABLE.sub(r"_\1", text).strip(), mode="eval").body)
        if result is None:
            return UNKNOWN
        number = Integer(result) if result.denominator == 1 else Real(result)
    except ZeroDivisionError:
        raise ConfigError(Problem(f"{describe(text)} divides by zero.", place)) from None
    except (SyntaxError, ValueError, OverflowError):
        message = f"cannot evaluate {describe(text)}. Use numbers, $variables, + - * / // and brackets."
        raise ConfigError(Problem(message, place)) from None
    number.text = text
    return number
