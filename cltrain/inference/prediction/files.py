"""Predictions for users' files: as arrays, as CSV, and as PNG masks."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cltrain.data.inputs import Chunk, read_npy
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.ids import check_ids
from cltrain.files import replacing
from cltrain.inference.model import Model
from cltrain.inference.prediction.masks import check_mask_folder, write_masks
from cltrain.inference.prediction.tables import Table, neighbours, tabulate

_log = logging.getLogger(__name__)
DEFAULT_TOP = 5


class Predictions:
    """The outputs for all samples of the files, in their order. They are computed as they are written."""

    def __init__(
        self,
        model: Model,
        files: Sequence[Path],
        gallery: Path | None = None,
        top: int | None = None,
        skip_broken: bool = False,
    ):
        self._model, self._files, self._gallery, self._top = model, files, gallery, top
        self._skip_broken = skip_broken
        self.count = 0
        """The samples that have been given so far."""
        imported, arrays = (
            model.checkpoint.description.imported,
            [f for f in files if f.suffix.lower() == ".npy"],
        )
        if imported and imported.free_axes and arrays:
            model.adapt_to(read_npy(arrays[0]).shape)

    def tables(self) -> Iterator[Table]:
        """A table for each chunk of samples."""
        model = self._model
        if self._gallery is None:
            for chunk, outputs in self._counted():
                yield tabulate(model, chunk.names, outputs)
            return
        names, points = self._exhibits(self._gallery)
        top = self._top or min(DEFAULT_TOP, len(names))
        if top > len(names):
            raise InputError(f"--top is {top}, but {self._gallery} has {len(names)} samples. Lower it.")
        for chunk, outputs in self._counted():
            yield neighbours(chunk.names, model.comparable(outputs), names, points, top)

    def records(self) -> Iterator[dict[str, Any]]:
        for header, rows in self.tables():
            yield from (dict(zip(header, row, strict=True)) for row in rows)

    def csv_parts(self) -> Iterator[str]:
        for number, (header, rows) in enumerate(self.tables()):
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            if number == 0:
                writer.writerow(map(_inert, header))
            writer.writerows(map(_cell, header, row) for row in rows)
            yield text.getvalue()

    def write(self, path: Path) -> None:
        if _is_folder(path):
            write_masks(self._model, self._counted(), path)
            return
        with replacing(path) as file:
            if path.suffix.lower() == ".npy":
                self._write_npy(file)
            else:
                file.writelines(text.encode(errors="surrogateescape") for text in self.csv_parts())

    def _computed(self, files: Sequence[Path]) -> Iterator[tuple[Chunk, Array]]:
        model, saved, broken, any_read = self._model, self._model.checkpoint, list[str](), False
        for chunk in model.source.read_inputs(files, saved.description):
            broken += chunk.broken
            # After a broken file the rest are only read, so that one error names them all.
            if len(chunk.names) and (self._skip_broken or not broken):
                any_read = True
                check_ids(model.pipeline, chunk.inputs, f"the samples from {chunk.names[0]}")
                yield chunk, model.outputs(chunk.inputs)
        listing = "".join(f"\n  {line}" for line in broken)
        if broken and not (self._skip_broken and any_read):
            advice = "" if self._skip_broken else " Remove them, or add --skip-broken."
            raise InputError(f"{len(broken):,} of the images cannot be read.{advice}{listing}")
        if broken:
            _log.warning("%s of the images cannot be read, and were skipped:%s", f"{len(broken):,}", listing)

    def _counted(self) -> Iterator[tuple[Chunk, Array]]:
        self.count = 0
        for chunk, outputs in self._computed(self._files):
            self.count += len(outputs)
            yield chunk, outputs

    def _exhibits(self, gallery: Path) -> tuple[list[str], Array]:
        names, points = list[str](), []
        for chunk, outputs in self._computed([gallery]):
            names += chunk.names
            points.append(self._model.comparable(outputs))
        return names, np.concatenate(points)

    def _write_npy(self, file: BinaryIO) -> None:
        def write_header(rows: int) -> None:
            # NumPy pads the header so that the first axis can grow without moving the data.
            shape = (rows, *self._model.output_shape)
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )

        write_header(0)
        file.writelines(outputs.astype("<f4").tobytes() for _, outputs in self._counted())
        file.seek(0)
        write_header(self.count)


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
    if path is not None and form == "folder":
        check_mask_folder(model, inputs, path)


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
