"""Loads an .onnx file and its external data. Nothing outside the file's folder is opened."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from cltrain.formats import reading
from cltrain.formats.limits import check_declared

_MAX_REUSE = 2
"""The largest ratio of the external bytes that tensors ask for to the bytes that the files hold."""


def load_model(path: Path) -> ModelProto:
    with reading(path):
        if path.exists() and not path.is_file():
            raise ValueError("expected an ONNX file, found a folder, a pipe or a device.")
        if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise ValueError("it is over 2 GB, which no ONNX file can be.")
        content = path.read_bytes()
        try:
            model = ModelProto.FromString(content)
        except (DecodeError, UnicodeDecodeError):
            model = ModelProto()
        if not model.graph.output or not model.opset_import:
            advice = "Copy or export it again."
            if content.startswith(b"version https://git-lfs"):
                advice = "It is a Git LFS pointer: fetch the model with `git lfs pull`."
            raise ValueError(f"not an ONNX model, or a damaged one. {advice}")
        _read_external(model, path)
    return model


def _tensors(model: ModelProto) -> Iterator[TensorProto]:
    yield from model.graph.initializer
    for body in (model.graph, *model.functions):
        yield from (each.t for node in body.node for each in node.attribute if each.HasField("t"))


def _read_external(model: ModelProto, path: Path) -> None:
    sizes, asked = dict[Path, int](), 0
    for tensor in _tensors(model):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        file = _data_file(path, entries.get("location", ""), tensor.name)
        try:
            size = sizes.setdefault(file, file.stat().st_size)
            offset, length = _span(entries, size, f"'{tensor.name}' in {file.name}")
            asked += length
            check_declared("its external data", asked, sum(sizes.values()), _MAX_REUSE)
            with file.open("rb") as source:
                source.seek(offset)
                tensor.raw_data = source.read(length)
        except OSError as error:
            raise ValueError(f"cannot read its weights in {file}: {error.strerror}.") from error
        tensor.data_location = TensorProto.DEFAULT
        del tensor.external_data[:]


def _folders(path: Path) -> Iterator[Path]:
    """A snapshot in Hugging Face's cache holds links to its repository's blobs, or to the shared ones."""
    yield (folder := path.parent.resolve())
    for each in folder.parents:
        if each.name == "snapshots" and each.parent.name.startswith("models--"):
            yield from (each.parent / "blobs", each.parent.parent / "blobs")


def _data_file(path: Path, location: str, name: str) -> Path:
    """Where the model is itself a link, its target's folder counts too."""
    try:
        file = (path.parent / location).resolve()
    except (OSError, RuntimeError, ValueError):
        raise ValueError(f"'{name}' keeps its values in {location!r}, which cannot be a file.") from None
    spelled = Path(location)
    inside = any(map(file.is_relative_to, _folders(path))) or file.parent == path.resolve().parent
    if spelled.is_absolute() or ".." in spelled.parts or not inside:
        raise ValueError(
            f"'{name}' keeps its values in {location!r}, outside the model's folder. "
            "External data must lie beside the model, or in a folder under it."
        )
    if not file.is_file():
        raise ValueError(
            f"its weights are in {path.parent / location}, and there is no such file. Copy it with the model."
        )
    return file


def _span(entries: dict[str, str], size: int, what: str) -> tuple[int, int]:
    try:
        offset = int(entries.get("offset") or 0)
        length = int(entries.get("length") or size - offset)
    except ValueError:
        raise ValueError(f"the offset or length of {what} is not a number.") from None
    if min(offset, length) < 0 or offset + length > size:
        raise ValueError(f"{what} lies beyond the file's {size:,} bytes. Copy both files again.")
    return offset, length
