"""Predictions for users' files: as arrays, as CSV, and as PNG masks."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.data.inputs import read_npy
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError, RunError
from cltrain.formats.atomic import replacing
from cltrain.model.prediction_tables import Table, chosen_classes, neighbours, tabulate
from cltrain.model.trained import Model

DEFAULT_TOP = 5


class Predictions:
    """The outputs for all samples of the files, in their order."""

    def __init__(
        self, model: Model, files: Sequence[Path], gallery: Path | None = None, top: int | None = None
    ):
        # All files are checked before any is computed.
        samples = [model.samples(read_npy(file), str(file)) for file in files]
        self._model, self._gallery = model, gallery
        if gallery is not None:
            self._exhibits = model.samples(read_npy(gallery), str(gallery))
            self._top = top or min(DEFAULT_TOP, len(self._exhibits))
            if self._top > len(self._exhibits):
                raise InputError(
                    f"--top is {top}, but {gallery} has {len(self._exhibits)} samples. Lower it."
                )
        self._rows = [
            (file, row) for file, part in zip(files, samples, strict=True) for row in range(len(part))
        ]
        self.outputs: Array = np.concatenate([model.outputs(part) for part in samples])

    def table(self) -> Table:
        model, names = self._model, [f"{file}[{row}]" for file, row in self._rows]
        if self._gallery is None:
            return tabulate(model, names, self.outputs)
        others = [f"{self._gallery}[{row}]" for row in range(len(self._exhibits))]
        gallery = model.comparable(model.outputs(self._exhibits))
        return neighbours(names, model.comparable(self.outputs), others, gallery, self._top)

    def records(self) -> list[dict[str, Any]]:
        header, rows = self.table()
        return [dict(zip(header, row, strict=True)) for row in rows]

    def as_csv(self) -> str:
        text, (header, rows) = io.StringIO(), self.table()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(_inert, header))
        writer.writerows(map(_cell, header, row) for row in rows)
        return text.getvalue()

    def write(self, path: Path) -> None:
        if _is_folder(path):
            self._write_masks(path)
            return
        with replacing(path) as file:
            if path.suffix.lower() == ".npy":
                np.save(file, self.outputs)
            else:
                file.write(self.as_csv().encode(errors="surrogateescape"))

    def _write_masks(self, folder: Path) -> None:
        from PIL import Image

        shades = _shades(self._model.pipeline.objective.targets.classes)
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise RunError(f"cannot make the folder {folder}: {error.strerror}") from error
        for (source, row), scores in zip(self._rows, self.outputs, strict=True):
            with replacing(folder / f"{source.stem}-{row}.png") as file:
                Image.fromarray(shades[chosen_classes(self._model, scores)]).save(file, "PNG")


def _shades(classes: Sequence[str]) -> Array:
    """The masks' own values, where a PNG can hold them; else the classes' numbers."""
    are_values = all(name.isdecimal() and int(name) < 2**16 for name in classes)
    shades = np.array([int(name) for name in classes]) if are_values else np.arange(len(classes))
    return shades.astype(np.uint8 if shades.max() < 256 else np.uint16)


def _is_folder(path: Path) -> bool:
    return path.is_dir() or not (path.suffix or path.exists())


def check_request(
    model: Model, inputs: Sequence[Path], path: Path | None, gallery: Path | None, top: int | None
) -> None:
    """Refuses, before any work is done, what this model cannot give. No `path` means standard output."""
    objective, shape = model.pipeline.objective, model.pipeline.network.output_shape
    gives_masks = len(shape) == 3 and objective.targets.kind in ("classes", "soft")
    form = ".csv" if path is None else "folder" if _is_folder(path) else path.suffix.lower()
    if top is not None and gallery is None:
        raise InputError("--top counts the neighbours in a gallery. Add --gallery PATH, or leave it out.")
    if gallery is not None and not objective.compares_samples:
        raise InputError(f"--gallery needs an embedder, but {model.path} was not trained with such a loss.")
    if gallery is not None:
        forms = {".csv": "a .csv file, for the neighbours"}
    elif len(shape) == 1:
        forms = {".csv": "a .csv file, for a row a sample", ".npy": "a .npy file, for raw outputs"}
    else:
        forms = {".npy": f"a .npy file, for outputs of the shape {shape}"}
        forms |= {"folder": "a folder, for PNG masks"} if gives_masks else {}
    if form not in forms:
        raise InputError(f"{path or '-o'}: expected {', or '.join(forms.values())}.")
    stems = [file.stem for file in inputs]
    if form == "folder" and (repeated := [stem for stem in stems if stems.count(stem) > 1]):
        raise InputError(f"two inputs are named {repeated[0]}, and so would their masks be. Rename one.")


def check_output(path: Path, inputs: Sequence[Path]) -> None:
    """Refuses a place that no model's predictions can or may be written to."""
    if path.suffix.lower() not in (".csv", ".npy") and not _is_folder(path):
        raise InputError(f"{path}: expected a .csv file, a .npy file for raw outputs, or a folder for masks.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"{path} is also an input, and would be overwritten. Choose another name.")


def _cell(column: str, value: Any) -> Any:
    if isinstance(value, str):
        return _inert(value)
    return f"{value:.6f}" if column == "probability" and value is not None else value


def _inert(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula. Numbers need none."""
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(r"[+-][\d.]+", text)
    return f"'{text}" if is_formula else text
