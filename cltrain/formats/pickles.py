"""Pickles of arrays and plain values. Nothing that a pickle names is imported or run."""

import pickle
from typing import IO, Any

import numpy as np


class _Dtype:
    """Stands in for NumPy's, whose own `__setstate__` trusts its argument."""

    def __init__(self, code: Any, *_: Any):
        self.dtype = np.dtype(_text(code))
        if self.dtype.kind not in "buif":
            raise pickle.UnpicklingError(f"it holds an array of the type {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(_text(state[1]))


class _Array:
    def __init__(self, *_: Any):
        self.values: Any = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, content = state[-4:]
        self.values = _from_buffer(content, dtype, shape, "F" if fortran else "C")


def _from_buffer(content: Any, dtype: _Dtype, shape: Any, order: Any) -> Any:
    return np.frombuffer(content, dtype.dtype).reshape(shape, order=order)


def _text(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


def _latin1(text: str, encoding: str) -> bytes:
    """How Python 3 writes bytes in the protocols that Python 2 reads."""
    return text.encode("latin1")


_STAND_INS: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _Array,
    ("numpy", "dtype"): _Dtype,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
    ("_codecs", "encode"): _latin1,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if found := _STAND_INS.get((module.replace("numpy._core", "numpy.core"), name)):
            return lambda *arguments: found(*arguments)  # A pickle could set a class's attributes.
        raise pickle.UnpicklingError(
            f"it asks for {module}.{name}, but only arrays and plain values are read"
        )


def read_plain_pickle(file: IO[bytes]) -> dict[str, Any]:
    """A pickled dict, also from Python 2, with its keys as text. Raises ValueError for anything else."""
    try:
        found = _Unpickler(file, encoding="bytes").load()
        return {_text(key): each.values if isinstance(each, _Array) else each for key, each in found.items()}
    except Exception as error:  # Damaged pickles raise nearly every kind.
        raise ValueError(str(error) or type(error).__name__) from error
