"""ONNX's element types and stored tensors."""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from cltrain.engine.graph.dtypes import Array, DType

_TYPES: dict[DType, tuple[str, ...]] = {
    "float32": ("FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16"),
    "int32": ("INT8", "INT16", "INT32", "INT64", "UINT16", "UINT32", "UINT64"),
    "uint8": ("UINT8",),
    "bool": ("BOOL",),
}


def engine_type(element_type: int) -> DType:
    """Raises a ValueError for a type that the engine cannot compute in."""
    names = {number: name for name, number in TensorProto.DataType.items()}
    name = names.get(element_type, str(element_type))
    for dtype, members in _TYPES.items():
        if name in members:
            return dtype
    raise ValueError(f"values of the type {name.lower()} are not supported")


def host_type(dtype: DType) -> str:
    """Known integers keep 64 bits, since exporters write 2**63 - 1 for 'to the end'."""
    return "int64" if dtype == "int32" else dtype


def array_of(tensor: TensorProto) -> Array:
    """Raises a ValueError unless the tensor holds all the values that it declares."""
    dtype = engine_type(tensor.data_type)
    if tensor.data_location == TensorProto.EXTERNAL:
        raise ValueError(f"'{tensor.name}' keeps its values in another file")
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError
        array = numpy_helper.to_array(tensor)
    except (ValueError, TypeError, OverflowError):
        raise ValueError(
            f"'{tensor.name}' declares {math.prod(tensor.dims):,} values in the shape {tuple(tensor.dims)}, "
            "but does not hold them"
        ) from None
    with np.errstate(all="ignore"):
        return array.astype(host_type(dtype), copy=False)
