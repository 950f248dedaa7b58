"""Predictions for users' files: as arrays, as CSV, and as PNG masks."""

import logging
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cltrain.data.arrays import Chunk
from cltrain.data.samples import Arrays
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.files import replacing
from cltrain.inference.loading import LoadedModel
from cltrain.inference.prediction.masks import check_mask_folder, write_masks
from cltrain.inference.prediction.tables import Table, neighbours, tabulate
from cltrain.tasks.base import on_host

_log = logging.getLogger(__name__)

DEFAULT_TOP = 5


class Predictions:
    """The outputs for all samples of the files, in their order. They are computed as they are written."""

    def __init__(
        self,
        model: LoadedModel,
        files: Sequence[Path],
        output: Path | None = None,
        gallery: Path | None = None,
        top: int | None = None,
        skip_broken: bool = False,
    ):
        """Refuses at once what this model cannot give. No `output` means a table on standard output."""
        self._form = ".csv" if output is None else "folder" if _is_folder(output) else output.suffix.lower()
        arrays = [file for file in files if file.suffix.lower() in (".npy", ".npz")]
        self._model = _with_outputs_for(model.sized_for(arrays[0]) if arrays else model, self._form, gallery)
        self._task = next(iter(self._model.pipeline.tasks.values()))
        self._files, self._gallery, self._top, self._skip_broken = files, gallery, top, skip_broken
        self.count = 0
        """The samples that have been given so far."""
        self._check(output)

    def _check(self, output: Path | None) -> None:
        model, tasks = self._model, self._model.pipeline.tasks
        if self._top is not None and self._gallery is None:
            raise InputError("--top counts the neighbours in a gallery. Add --gallery PATH, or leave it out.")
        if self._gallery is not None and not self._task.compares_samples:
            raise InputError(
                f"--gallery needs an embedder, but {model.path} was not trained with such a loss."
            )
        shape, forms = self._task.shape, dict[str, str]()
        if all(len(task.shape) == 1 for task in tasks.values()):
            forms[".csv"] = f"a .csv file, for {'the neighbours' if self._gallery else 'a row a sample'}"
        if len(tasks) == 1 and not self._gallery:
            forms[".npy"] = (
                f"a .npy file, for {f'outputs of the shape {shape}' if shape[1:] else 'raw outputs'}"
            )
            forms |= (
                {"folder": "a folder, for PNG masks"} if self._task.draws_masks and len(shape) == 3 else {}
            )
        if not self._gallery and (len(tasks) > 1 or self._form == ".npz"):
            forms[".npz"] = "an .npz file, for the raw outputs by name"
        if self._form not in forms:
            raise InputError(f"{output or '-o'}: expected {', or '.join(forms.values())}.")
        if output is not None and self._form == "folder":
            check_mask_folder(model, self._files, output)

    def tables(self) -> Iterator[Table]:
        """A table for each chunk of samples."""
        if self._gallery is None:
            for chunk, outputs in self._counted():
                yield tabulate(self._model.pipeline.tasks, chunk.names, outputs)
            return
        known = [(chunk.names, self._points(outputs)) for chunk, outputs in self._computed([self._gallery])]
        names, points = [name for part, _ in known for name in part], np.concatenate([x for _, x in known])
        top = self._top or min(DEFAULT_TOP, len(names))
        if top > len(names):
            raise InputError(f"--top is {top}, but {self._gallery} has {len(names)} samples. Lower it.")
        for chunk, outputs in self._counted():
            yield neighbours(chunk.names, self._points(outputs), names, points, top)

    def records(self) -> Iterator[dict[str, Any]]:
        for header, rows in self.tables():
            yield from (dict(zip(header, row, strict=True)) for row in rows)

    def csv_parts(self) -> Iterator[str]:
        return (table.csv(with_header=number == 0) for number, table in enumerate(self.tables()))

    def write(self, path: Path) -> None:
        if self._form == "folder":
            write_masks(self._task, self._counted(), path)
            return
        with replacing(path) as file:
            if self._form == ".npy":
                self._write_npy(file)
            elif self._form == ".npz":
                self._write_npz(file)
            else:
                file.writelines(text.encode(errors="surrogateescape") for text in self.csv_parts())

    def _computed(self, files: Sequence[Path]) -> Iterator[tuple[Chunk[Arrays], Arrays]]:
        model, broken, any_read = self._model, list[str](), False
        for chunk in model.reader.read_chunks(files, model.schema):
            broken += chunk.broken
            # After a broken file the rest are only read, so that one error names them all.
            if len(chunk.names) and (self._skip_broken or not broken):
                any_read = True
                model.pipeline.check_ids(chunk.inputs, f"the samples from {chunk.names[0]}")
                yield chunk, model.predictor(chunk.inputs)
        listing = "".join(f"\n  {line}" for line in broken)
        if broken and not (self._skip_broken and any_read):
            advice = "" if self._skip_broken else " Remove them, or add --skip-broken."
            raise InputError(f"{len(broken):,} of the images cannot be read.{advice}{listing}")
        if broken:
            _log.warning("%s of the images cannot be read, and were skipped:%s", f"{len(broken):,}", listing)

    def _counted(self) -> Iterator[tuple[Chunk[Arrays], Arrays]]:
        self.count = 0
        for chunk, outputs in self._computed(self._files):
            self.count += len(chunk.names)
            yield chunk, outputs

    def _points(self, outputs: Arrays) -> Array:
        points = on_host(self._task.comparable, *outputs.values())
        assert points is not None
        return points

    def _write_npz(self, file: BinaryIO) -> None:
        parts = [outputs for _, outputs in self._counted()]
        with zipfile.ZipFile(file, "w") as archive:  # numpy.savez reserves some names.
            for name, shape in self._model.output_shapes.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(
                        member, np.concatenate([x[name] for x in parts]).reshape(-1, *shape)
                    )

    def _write_npy(self, file: BinaryIO) -> None:
        def write_header(rows: int) -> None:
            # NumPy pads the header so that the first axis can grow without moving the data.
            shape = (rows, *next(iter(self._model.output_shapes.values())))
            np.lib.format.write_array_header_1_0(
                file, {"descr": "<f4", "fortran_order": False, "shape": shape}
            )

        write_header(0)
        file.writelines(x.astype("<f4").tobytes() for _, outputs in self._counted() for x in outputs.values())
        file.seek(0)
        write_header(self.count)


def _is_folder(path: Path) -> bool:
    return path.is_dir() or not (path.suffix or path.exists())


def _with_outputs_for(model: LoadedModel, form: str, gallery: Path | None) -> LoadedModel:
    """A gallery uses the embeddings. Of an imported model, the first output is used where not all fit."""
    tasks = model.pipeline.tasks
    if gallery:
        return model.only([next((name for name in tasks if tasks[name].compares_samples), next(iter(tasks)))])
    all_fit = form == ".npz" or (form == ".csv" and all(len(task.shape) == 1 for task in tasks.values()))
    return model if all_fit or model.experiment else model.only(list(tasks)[:1])


def check_output(path: Path, inputs: Sequence[Path]) -> None:
    """Refuses a place that no model's predictions can or may be written to."""
    if path.suffix.lower() not in (".csv", ".npy", ".npz") and not _is_folder(path):
        raise InputError(
            f"{path}: expected a .csv file, a .npy or .npz file for raw outputs, or a folder for masks."
        )
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"{path} is also an input, and would be overwritten. Choose another name.")
