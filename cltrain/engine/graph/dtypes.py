"""Element types."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from cltrain.errors import ShapeError

DType = Literal["bool", "uint8", "int32", "uint32", "bfloat16", "float16", "float32"]
Array = NDArray[Any]
Shape = tuple[int, ...]

# In promotion order: mixing two types gives the later one.
ITEM_BYTES: dict[DType, int] = {
    "bool": 1,
    "uint8": 1,
    "int32": 4,
    "uint32": 4,
    "bfloat16": 2,
    "float16": 2,
    "float32": 4,
}
# The 16-bit types exist only inside programs: the compiler's precision pass brings them in.
HALVES: tuple[DType, ...] = ("bfloat16", "float16")
FLOATS = (*HALVES, "float32")


def promote(*dtypes: DType) -> DType:
    return max(dtypes, key=list(ITEM_BYTES).index)


def as_array(value: Any) -> tuple[Array, DType]:
    """The value as a contiguous array of the nearest type that the engine has."""
    array = np.asarray(value)
    dtype: DType
    if array.dtype.name in ("bool", "uint8", "int32", "uint32"):
        dtype = array.dtype.name  # type: ignore[assignment]
    elif array.dtype.kind == "f":
        dtype = "float32"
    elif array.dtype.kind in "iu":
        dtype = "int32"
        if array.size and not -(2**31) <= array.min() <= array.max() < 2**31:
            raise ShapeError("integers must fit in 32 bits")
    else:
        raise ShapeError(f"expected numbers, found an array of {array.dtype}")
    return np.asarray(array, dtype, order="C"), dtype


def exact_half(array: Array) -> DType | None:
    """The 16-bit type that holds these float32 values without loss, if one does."""
    if not (array.view(np.uint32) & 0xFFFF).any():
        return "bfloat16"
    with np.errstate(over="ignore"):
        parts = (array.flat[:64], array)  # The first few nearly always tell.
        return "float16" if all((each.astype(np.float16) == each).all() for each in parts) else None
