"""Reads safetensors files."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError

_FLOATS = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
_PICKLE = (
    "an archive or a pickle, such as PyTorch's .pth, which can run code. "
    "In Python, safetensors.torch.save_file(model.state_dict(), 'weights.safetensors') converts one"
)
_BY_START = {
    b"PK\x03\x04": _PICKLE,
    b"\x80\x02\x8a\x0a": _PICKLE,
    b"\x89HDF": "an HDF5 file. To start from a checkpoint of cltrain, use train.init_from",
    b"version https://git-lfs": "a Git LFS pointer. 'git lfs pull' fetches the file itself",
    b"<!doctype": "a web page. Download the file itself",
}


def read_shapes(path: Path) -> dict[str, Shape]:
    """Reads only the header."""
    from safetensors import safe_open

    with _explained(path), safe_open(path, "np") as file:
        names = file.keys()
        return {name: tuple(file.get_slice(name).get_shape()) for name in names}


def read_floats(path: Path, names: Collection[str]) -> dict[str, Array]:
    """These tensors, as float32."""
    from safetensors import deserialize

    # The library's own NumPy reader has no bfloat16.
    with _explained(path):
        tensors = {name: tensor for name, tensor in deserialize(path.read_bytes()) if name in names}
    arrays = {}
    for name, tensor in tensors.items():
        if tensor["dtype"] == "BF16":
            values = (np.frombuffer(tensor["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        elif tensor["dtype"] in _FLOATS:
            with np.errstate(over="ignore"):
                values = np.frombuffer(tensor["data"], _FLOATS[tensor["dtype"]]).astype("f4", copy=False)
        else:
            raise InputError(f"{path}: expected {name} as floats of 16 to 64 bits, found {tensor['dtype']}.")
        arrays[name] = values.reshape(tensor["shape"])
    return arrays


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    from safetensors import SafetensorError

    try:
        with path.open("rb") as file:
            start = file.read(32).lower()
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}.") from None
    except SafetensorError as error:
        known = (what for magic, what in _BY_START.items() if start.startswith(magic.lower()))
        found = next(known, f"another kind of file, or one that is cut short ({error})")
        raise InputError(f"{path}: expected a safetensors file, found {found}.") from None
