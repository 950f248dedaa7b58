"""Safetensors files with PyTorch's layouts, read into ours."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError
from cltrain.formats import reading
from cltrain.spec.problems import listed

_PICKLE = (
    "an archive or a pickle, such as PyTorch's .pth, which can run code. "
    "In Python, safetensors.torch.save_file(model.state_dict(), 'weights.safetensors') converts one"
)
_KERNELS = ("/kernel", "/linear_kernel")
_BY_START = {
    b"PK\x03\x04": _PICKLE,
    b"\x80\x02\x8a\x0a": _PICKLE,
    b"\x89HDF": "an HDF5 file. To start from a checkpoint of cltrain, use train.init_from",
    b"version https://git-lfs": "a Git LFS pointer. 'git lfs pull' fetches the file itself",
    b"<!doctype": "a web page. Download the file itself",
}


class TensorFiles:
    """One file, or the shards of a large model."""

    def __init__(self, paths: Sequence[Path]):
        self._label = paths[0] if len(paths) == 1 else paths[0].parent
        self._paths: dict[str, Path] = {}
        self.shapes: dict[str, Shape] = {}
        for path in paths:
            with _opened(path) as file:
                for key in file.keys():  # noqa: SIM118
                    self._paths[key], self.shapes[key] = path, tuple(file.get_slice(key).get_shape())

    def read(
        self, keys: Mapping[str, str], shapes: Mapping[str, Shape], unused: Sequence[str]
    ) -> dict[str, Array]:
        """`keys` and `shapes` are by our weights' names. `unused` are tensors that should not be there."""
        stored = self.shapes
        faults: Mapping[str, Sequence[str]] = {
            "missing": [key for key in keys.values() if key not in stored],
            "of another shape": [
                f"{key} is {stored[key]}, not {_in_pytorch(name, shapes[name])}"
                for name, key in keys.items()
                if key in stored
                and not _regroups(_arranged(name, np.broadcast_to(0, stored[key])), shapes[name])
            ],
            "for no layer": unused,
        }
        self._refuse(faults, "Check that it is for this architecture, with its library's own names.")
        arrays = {name: self._tensor(name, key).reshape(shapes[name]) for name, key in keys.items()}
        faults = {
            "not finite": [key for name, key in keys.items() if not np.isfinite(arrays[name]).all()],
            "negative": [
                k for name, k in keys.items() if k.endswith("running_var") and arrays[name].min() < 0
            ],
        }
        self._refuse(faults, "The file is damaged, or its training diverged.")
        return arrays

    def _tensor(self, name: str, key: str) -> Array:
        # A file stays mapped only for one tensor, so that its pages never add up to a second copy.
        with _opened(path := self._paths[key]) as file, np.errstate(over="ignore"):
            if (dtype := file.get_slice(key).get_dtype()) not in ("BF16", "F16", "F32", "F64"):
                raise InputError(f"{path}: expected {key} as floats of 16 to 64 bits, found {dtype}.")
            return np.asarray(_arranged(name, file.get_tensor(key)), np.float32, order="C")

    def _refuse(self, faults: Mapping[str, Sequence[str]], advice: str) -> None:
        lines = [f"{len(names)} {what}: {listed(names)}" for what, names in faults.items() if names]
        if lines:
            raise InputError("\n  ".join([f"the tensors of {self._label} do not fit.", *lines, advice]))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import ml_dtypes  # noqa: F401  (It gives NumPy the type bfloat16.)
    from safetensors import SafetensorError, safe_open

    try:
        with reading(path), path.open("rb") as file:
            start = file.read(32).lower()
            with safe_open(path, "np") as tensors:
                yield tensors
    except SafetensorError as error:
        known = (what for magic, what in _BY_START.items() if start.startswith(magic.lower()))
        found = next(known, f"another kind of file, or one that is cut short ({error})")
        raise InputError(f"{path}: expected a safetensors file, found {found}.") from None


def _arranged(name: str, tensor: Array) -> Array:
    """PyTorch's kernels are (outputs, inputs, *window), and ours are (*window, inputs, outputs)."""
    is_kernel = name.endswith(_KERNELS) and tensor.ndim > 1
    return tensor.transpose(*range(2, tensor.ndim), 1, 0) if is_kernel else tensor


def _in_pytorch(name: str, shape: Shape) -> Shape:
    return (shape[-1], shape[-2], *shape[:-2]) if name.endswith(_KERNELS) else shape


def _regroups(tensor: Array, shape: Shape) -> bool:
    """Whether the shape only splits or joins the tensor's axes, as attention does with its heads."""
    theirs, ours = ({1, *accumulate(each, operator.mul)} for each in (tensor.shape, shape))
    return tensor.size == max(ours) and (theirs <= ours or ours <= theirs)
