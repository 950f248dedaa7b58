"""Which format and file an export gets. The file is checked before it is named."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from cltrain.checkpoint.format import checkpoint_bytes, read_checkpoint
from cltrain.checkpoint.locate import relative
from cltrain.data.features.tokens import language_of
from cltrain.errors import InputError, RunError
from cltrain.files import replacing
from cltrain.inference.destinations import RUN_FILES, check_destination
from cltrain.inference.imported.hub_model import is_hub_model
from cltrain.inference.imported.netcl_file import taking_channels_last
from cltrain.inference.loading import LoadedModel
from cltrain.spec.problems import suggest

_FORMATS = ("onnx", "h5", "safetensors", "npz", "hf")
_SUFFIXES = {f".{name}": name for name in _FORMATS[:-1]} | {".hdf5": "h5"}
_READERS: dict[str, Callable[[Path], Mapping[str, Any]]] = {
    "h5": lambda file: read_checkpoint(file).weights,
    "safetensors": lambda file: safetensors.numpy.load(file.read_bytes()),
    "npz": lambda file: np.load(io.BytesIO(file.read_bytes()), allow_pickle=False),
}
_OTHER_SUFFIXES = "csv tsv txt xlsx parquet json yaml yml html npy png jpg zip gz pt pth pkl keras pb tflite"


def export(
    model: LoadedModel, format: str | None = None, path: Path | None = None, raw_images: bool = False
) -> Path:
    """By default the format follows the suffix, else it is ONNX; and the file lies beside the checkpoint."""
    is_language_model = language_of(model.schema.features) is not None
    format = _choose_format(format, path, "hf" if is_language_model else "onnx")
    if raw_images and format != "onnx":
        raise InputError(f"--raw-images is for ONNX, and the format is {format}. Leave it out.")
    if format == "hf":
        from cltrain.inference.export.hf_folder import write_hf_folder

        beside = (
            Path(model.checkpoint.config.name) if is_hub_model(model.path) else model.path.with_name("hf")
        )
        write_hf_folder(model, path or beside)
        return path or beside
    if format == "onnx" and is_language_model:
        raise InputError(f"{model.path}: a language model is not exported as ONNX. Use --format hf.")
    if path is None or path.is_dir():
        stem, folder = "model" if model.path.name in RUN_FILES else model.path.stem, model.path.parent
        if is_hub_model(model.path):
            stem, folder = model.checkpoint.config.name, Path()
        path = (path or folder) / f"{stem}.{format}"
        if path.resolve() == model.path.resolve():
            path = path.with_stem(f"{stem}-exported")
        if not model.experiment and path.exists():  # It may be the model's original.
            raise InputError(
                f"{path} already exists. To replace it, or to choose another name, give -o FILE."
            )
    check_destination(path, model)
    model = model.holding(taking_channels_last(model.path, model.checkpoint)) if format == "onnx" else model
    _write(model, path, format, raw_images)
    if format == "onnx":
        from cltrain.inference.export.tokens import write_tokenizers

        write_tokenizers(model.schema, path)
    return path


def _write(model: LoadedModel, path: Path, format: str, raw_images: bool) -> None:
    """The file takes its name only once it has been read back and compared with the model."""
    with replacing(path) as file:
        file.write(_onnx(model, raw_images) if format == "onnx" else _content(model, format, path.parent))
        file.flush()
        try:
            _check(model, format, Path(file.name))
        except MemoryError:
            raise
        except Exception as error:  # Each library has its own kinds for a faulty file.
            reason = str(error).replace(file.name, "the file").strip().rstrip(".") or type(error).__name__
            raise RunError(
                f"{path} was not written, since it failed the check against the model: {reason}.\n"
                "  Try another disk or format. If only this format fails, please report it with the config."
            ) from error


def _choose_format(format: str | None, path: Path | None, usual: str) -> str:
    by_suffix = _SUFFIXES.get(path.suffix.lower()) if path else None
    format = format.lower() if format else by_suffix or usual
    if format not in _FORMATS:
        raise InputError(f"cannot export as '{format}'. {suggest(format, _FORMATS, 'formats')}")
    if path and not path.is_dir() and path.suffix.lower()[1:] in _OTHER_SUFFIXES.split():
        raise InputError(f"{path}: cltrain exports no {path.suffix} files. End the name in .{format}.")
    if by_suffix not in (None, format):
        raise InputError(
            f"{path} is the name of a file in {by_suffix}, but the format is {format}. Change one."
        )
    return format


def _onnx(model: LoadedModel, raw_images: bool) -> bytes:
    from cltrain.inference.export.onnx_file import onnx_model
    from cltrain.inference.export.preprocessing import preprocessing
    from cltrain.inference.export.raw_images import check_takes_photos, take_raw_images

    if raw_images:
        check_takes_photos(model)
    proto = onnx_model(model)
    if raw_images:
        take_raw_images(proto, model)
    stated = json.dumps(preprocessing(model, raw_images), ensure_ascii=False, default=str)
    proto.metadata_props.add(key="preprocessing", value=stated)
    return proto.SerializeToString()


def _content(model: LoadedModel, format: str, folder: Path) -> bytes | memoryview:
    # An export is for others, so it names no absolute path.
    config = (model.located or model.checkpoint.config).with_paths(lambda path: relative(path, folder))
    saved = replace(model.checkpoint, config=config, training=None, base=None)
    if format == "h5":
        return checkpoint_bytes(saved, folder)
    if format == "safetensors":
        return safetensors.numpy.save(
            _weights(model), {"config": saved.config.to_yaml(), **saved.schema.to_texts()}
        )
    np.savez(content := io.BytesIO(), **_weights(model))
    return content.getbuffer()


def _check(model: LoadedModel, format: str, file: Path) -> None:
    if format == "onnx":
        from cltrain.inference.export.onnx_check import check_onnx

        return check_onnx(model, file)
    expected, found = _weights(model), _READERS[format](file)
    for name in {*expected, *found}:
        if name not in found or not np.array_equal(np.float32(found[name]), expected.get(name, ())):
            raise ValueError(f"'{name}' does not read back as the model has it")


def _weights(model: LoadedModel) -> dict[str, Any]:
    """In the layers' order. safetensors would write a transposed array's memory as it lies."""
    weights = model.checkpoint.weights
    return {name: np.asarray(weights[name], np.float32, "C") for name in model.pipeline.network.weights}
