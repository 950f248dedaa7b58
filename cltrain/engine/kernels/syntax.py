"""Values and operations in OpenCL C, at any vector width.

In registers the 16-bit floats are floats, and bytes and booleans are ints. True is 1 in a scalar
and -1 in a vector, as OpenCL's comparisons have it.
"""

import math
from typing import NamedTuple

import numpy as np

from cltrain.engine.graph.dtypes import FLOATS, DType

MEMORY_TYPES: dict[DType, str] = {
    "bool": "uchar",
    "uint8": "uchar",
    "int32": "int",
    "uint32": "uint",
    "bfloat16": "ushort",
    "float16": "ushort",
    "float32": "float",
}


class Value(NamedTuple):
    text: str
    dtype: DType
    width: int = 1
    bits: str | None = None
    """For a 16-bit float, the variable that holds it packed for a store."""


def suffix(width: int) -> str:
    return str(width) if width > 1 else ""


def register_type(dtype: DType, width: int = 1) -> str:
    return ("float" if dtype in FLOATS else "uint" if dtype == "uint32" else "int") + suffix(width)


def literal(number: float, dtype: DType) -> Value:
    if dtype not in FLOATS:
        if dtype == "uint32":
            return Value(f"{int(number) % 2**32}u", dtype)
        return Value(
            "INT_MIN" if number == -(2**31) else f"({int(number)})" if number < 0 else str(int(number)), dtype
        )
    with np.errstate(over="ignore"):
        single = np.float32(number)
    if math.isnan(single):
        return Value("NAN", dtype)
    text = "INFINITY" if math.isinf(single) else f"{abs(single)!s}f"
    return Value(f"(-{text})" if np.signbit(single) else text, dtype)


def widen(value: Value, width: int) -> Value:
    if value.width == width:
        return value
    sign = "-" if value.dtype == "bool" else ""
    return Value(f"({register_type(value.dtype, width)})({sign}{value.text})", value.dtype, width)


def select(condition: Value, if_true: str, if_false: str) -> str:
    if condition.width > 1:
        return f"select({if_false}, {if_true}, {condition.text})"
    return f"{condition.text} ? {if_true} : {if_false}"


_FORMS = {
    "neg": "-{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "div": "{0} / {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "equal": "{0} == {1}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "not": "~{0}",
    "shift_right": "{0} >> {1}",
    "abs": "max({0}, -{0})",
    "maximum": "max({0}, {1})",
    "minimum": "min({0}, {1})",
    "pow": "pow({0}, {1})",
    "is_finite": "isfinite({0})",
    **{
        name: name + "({0})" for name in ("exp", "log", "log1p", "sqrt", "tanh", "erf", "sin", "cos", "floor")
    },
}
_FORMS_BY_TYPE = {
    ("abs", "float32"): "fabs({0})",
    ("abs", "uint32"): "{0}",
    # Not fmax and fmin: they would hide a NaN, and with it a diverged run.
    ("maximum", "float32"): "(({0} < {1}) | isnan({1})) ? {1} : {0}",
    ("minimum", "float32"): "(({1} < {0}) | isnan({1})) ? {1} : {0}",
    ("not", "bool"): "!{0}",
    ("not", "uint8"): "{0} ^ 255",
}


def operation(op: str, operands: list[Value]) -> str:
    """The operands have one type and width."""
    return _FORMS_BY_TYPE.get((op, operands[0].dtype), _FORMS[op]).format(*(x.text for x in operands))


def conversion(value: Value, dtype: DType) -> str:
    """Any cast but rounding to 16 bits. Floats saturate as integers, and NaN becomes 0."""
    text, target = value.text, register_type(dtype, value.width)
    if dtype == "bool":
        return f"{text} != {literal(0, value.dtype).text}"
    if value.dtype == "bool":
        return f"convert_{target}({text} & 1)"
    if value.dtype in FLOATS and dtype not in FLOATS:
        number = f"({text} == {text} ? {text} : {widen(literal(0, value.dtype), value.width).text})"
        saturated = f"convert_{target}_sat({number})"
        return f"clamp({saturated}, ({target})(0), ({target})(255))" if dtype == "uint8" else saturated
    return f"convert_{target}({text})" + (" & 255" if dtype == "uint8" else "")
