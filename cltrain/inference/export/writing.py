"""Which format and file an export gets. The file is checked before it is named."""

from collections.abc import Callable
from pathlib import Path

from cltrain.errors import InputError, RunError
from cltrain.files import replacing
from cltrain.inference.export import weights
from cltrain.inference.imported.netcl_file import taking_channels_last
from cltrain.inference.loading import LoadedModel
from cltrain.spec.problems import suggest

_Encode = Callable[[LoadedModel], bytes]
_Check = Callable[[LoadedModel, Path], None]
_Format = tuple[_Encode, _Check]

_SUFFIXES = {".onnx": "onnx", ".h5": "h5", ".hdf5": "h5", ".safetensors": "safetensors", ".npz": "npz"}
_RUN_FILES = ("best.h5", "last.h5", "config.yaml", "metrics.csv")


def export(model: LoadedModel, format: str | None = None, path: Path | None = None) -> Path:
    """By default the format follows the suffix, else it is ONNX; and the file lies beside the checkpoint."""
    format = _choose_format(format, path)
    if path is None or path.is_dir():
        stem = "model" if model.path.name in _RUN_FILES else model.path.stem
        path = (path or model.path.parent) / f"{stem}.{format}"
        if path.resolve() == model.path.resolve():
            path = path.with_stem(f"{stem}-exported")
        if not model.experiment and path.exists():  # It may be the model's original.
            raise InputError(
                f"{path} already exists. To replace it, or to choose another name, give -o FILE."
            )
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}. Make it first.")
    in_a_run = path.name in _RUN_FILES and (path.parent / "config.yaml").exists()
    if path.exists() and (in_a_run or path.samefile(model.path)):
        raise InputError(f"{path} belongs to a run or is the model itself. Export to another file.")
    model = model.holding(taking_channels_last(model.path, model.checkpoint)) if format == "onnx" else model
    _write(model, path, *_FORMATS[format]())
    return path


def _write(model: LoadedModel, path: Path, encode: _Encode, check: _Check) -> None:
    """The file takes its name only once it has been read back and compared with the model."""
    with replacing(path) as file:
        file.write(encode(model))
        file.flush()
        try:
            check(model, Path(file.name))
        except MemoryError:
            raise
        except Exception as error:  # Each library has its own kinds for a faulty file.
            reason = str(error).replace(file.name, "the file").strip().rstrip(".") or type(error).__name__
            raise RunError(
                f"{path} was not written, since it failed the check against the model: {reason}.\n"
                "  Try another disk or format. If only this format fails, please report it with the config."
            ) from error


def _choose_format(format: str | None, path: Path | None) -> str:
    by_suffix = _SUFFIXES.get(path.suffix.lower()) if path else None
    format = format.lower() if format else by_suffix or "onnx"
    if format not in _FORMATS:
        raise InputError(f"cannot export as '{format}'. {suggest(format, _FORMATS, 'formats')}")
    if by_suffix not in (None, format):
        raise InputError(
            f"{path} is the name of a file in {by_suffix}, but the format is {format}. Change one."
        )
    return format


def _onnx() -> _Format:
    from cltrain.inference.export.onnx_check import check_onnx
    from cltrain.inference.export.onnx_file import onnx_bytes

    return onnx_bytes, check_onnx


_FORMATS: dict[str, Callable[[], _Format]] = {
    "onnx": _onnx,
    "h5": lambda: (weights.h5_bytes, weights.check_h5),
    "safetensors": lambda: (weights.safetensors_bytes, weights.check_safetensors),
    "npz": lambda: (weights.npz_bytes, weights.check_npz),
}
