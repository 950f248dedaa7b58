"""Predictions for users' files: as arrays, as CSV, and as PNG masks."""

import logging
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cltrain.data.arrays import Chunk
from cltrain.data.samples import Arrays
from cltrain.data.sources.new_tables import warn_of_odd_rows
from cltrain.data.tables.cells import fold_name
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.tensor import placeholder
from cltrain.errors import InputError
from cltrain.files import replacing
from cltrain.inference.destinations import check_destination
from cltrain.inference.loading import LoadedModel
from cltrain.inference.prediction.gallery import embedding_output, gallery_arrays, read_gallery
from cltrain.inference.prediction.masks import check_mask_folder, write_masks
from cltrain.inference.prediction.rows import Table, neighbours, tabulate
from cltrain.inference.prediction.writers import WRITERS
from cltrain.progress import stage
from cltrain.tasks.base import on_host
from cltrain.threads import one_ahead

_log = logging.getLogger(__name__)

DEFAULT_TOP = 5


@dataclass(frozen=True)
class Request:
    """The options of `predict`."""

    files: Sequence[Path]
    output: Path | None = None
    """Without it, a table goes to standard output."""
    gallery: Path | None = None
    top: int | None = None
    skip_broken: bool = False
    keep: Sequence[str] = ()
    probabilities: bool = False
    threshold: float | None = None
    overlay: bool = False

    def __post_init__(self) -> None:
        """Before any model is opened."""
        if self.output and self.form:
            check_destination(self.output, None, [*self.files, *filter(None, [self.gallery])])

    @property
    def form(self) -> str:
        """`table`, `folder`, `.npy` or `.npz`."""
        path = self.output
        if path is None or (path.suffix.lower() in WRITERS and not path.is_dir()):
            return "table"
        if path.is_dir() or not (path.suffix or path.exists()):
            return "folder"
        if path.suffix.lower() not in (".npy", ".npz"):
            forms = (
                "a .csv, .xlsx or .parquet file, a .npy or .npz file for raw outputs, or a folder for PNGs"
            )
            raise InputError(f"{path}: expected {forms}.")
        return path.suffix.lower()


class Predictions:
    """The outputs for all samples of the files, in their order. They are computed as they are written."""

    def __init__(self, model: LoadedModel, request: Request):
        """Refuses at once what this model cannot give."""
        self._request, self._form = request, request.form
        model.reader.check_predicts()
        if request.output:
            check_destination(request.output, model)
        arrays = [file for file in request.files if file.suffix.lower() in (".npy", ".npz")]
        self._model = _with_outputs_for(
            model.sized_for(arrays[0]) if arrays else model, self._form, request.gallery
        )
        self._task = next(iter(self._model.pipeline.tasks.values()))
        self.count = 0
        """The samples that have been given so far."""
        self.skipped: list[str] = []
        """The files that could not be read, each with its reason."""
        self._check(request.output)

    def _check(self, output: Path | None) -> None:
        model, tasks, request = self._model, self._model.pipeline.tasks, self._request
        given = {
            "keep": request.keep,
            "probabilities": request.probabilities,
            "threshold": request.threshold is not None and not (self._task.lists and self._form == "folder"),
        }
        for flag in (flag for flag in given if given[flag] and (self._form != "table" or request.gallery)):
            raise InputError(
                f"--{flag} is for a table with a row for each sample. Leave it out, or write a .csv file."
            )
        if request.threshold is not None and all(
            x.with_threshold(request.threshold) is x for x in tasks.values()
        ):
            raise InputError(
                "--threshold is for the probabilities of two classes or of labels, and this model gives none."
            )
        if request.probabilities and not any(
            x.probabilities(placeholder("x", (1, *x.shape))) is not None for x in tasks.values()
        ):
            raise InputError(
                "--probabilities is for classes or labels, and this model gives no probabilities."
            )
        if request.top is not None and request.gallery is None:
            raise InputError("--top counts the neighbours in a gallery. Add --gallery PATH, or leave it out.")
        if request.gallery is not None and not embedding_output(model):
            raise InputError(
                f"--gallery needs an embedder, but {model.path} was not trained with such a loss."
            )
        shape, forms = self._task.prediction_shape, dict[str, str]()
        if all(len(task.shape) == 1 or task.lists for task in tasks.values()):
            rows = "the neighbours" if request.gallery else self._task.lists or "a row a sample"
            forms["table"] = f"a .csv file, for {rows}"
        if len(tasks) == 1 and not request.gallery:
            forms[".npy"] = (
                f"a .npy file, for {f'outputs of the shape {shape}' if shape[1:] else 'raw outputs'}"
            )
            if self._task.draws_masks and len(shape) == 3:
                forms["folder"] = "a folder, for PNG masks"
            elif self._task.draws_on_photos and self._task.lists:
                forms["folder"] = f"a folder, for the photos with their {self._task.lists} drawn"
        if not request.gallery and (len(tasks) > 1 or self._form == ".npz"):
            forms[".npz"] = "an .npz file, for the raw outputs by name"
        if self._form not in forms:
            raise InputError(f"{output or '-o'}: expected {', or '.join(forms.values())}.")
        if request.overlay and self._form != "folder":
            raise InputError("--overlay draws masks on the photos. Give -o a folder, or leave it out.")
        if output is not None and self._form == "folder":
            check_mask_folder(model, request.files, output)

    def tables(self) -> Iterator[Table]:
        """A table for each chunk of samples."""
        request, tasks, dialect = self._request, dict(self._model.pipeline.tasks), self._model.schema.dialect
        if request.threshold is not None:
            tasks = {name: task.with_threshold(request.threshold) for name, task in tasks.items()}
        if request.gallery is None:
            keep = None
            for chunk, outputs in self._counted():
                if keep is None:  # The first file decides which ids there are.
                    ids = (
                        [name for name in dialect.ids if chunk.cells and chunk.cells.find(name)]
                        if dialect
                        else []
                    )
                    keep = [*{fold_name(name): name for name in (*ids, *request.keep)}.values()]
                yield tabulate(tasks, chunk, outputs, keep, request.probabilities)
            return
        if saved := read_gallery(request.gallery, self._model):
            known = [(saved[0], self._points({"": saved[1]}))]
        else:
            known = [([*chunk.names], self._points(x)) for chunk, x in self._computed([request.gallery])]
        names, points = [name for part, _ in known for name in part], np.concatenate([x for _, x in known])
        top = request.top or min(DEFAULT_TOP, len(names))
        if top > len(names):
            raise InputError(f"--top is {top}, but {request.gallery} has {len(names)} samples. Lower it.")
        for chunk, outputs in self._counted():
            yield neighbours(chunk.names, self._points(outputs), names, points, top)

    def records(self) -> Iterator[dict[str, Any]]:
        for header, rows in self.tables():
            yield from (dict(zip(header, row, strict=True)) for row in rows)

    def write(self, path: Path) -> None:
        if self._form == "folder":
            task, threshold = self._task, self._request.threshold
            on_photos = self._request.overlay or not task.draws_masks
            write_masks(
                task if threshold is None else task.with_threshold(threshold),
                self._counted(),
                path,
                self._model.schema.describe() if on_photos else None,
            )
            return
        with replacing(path) as file:
            if self._form == ".npy":
                self._write_npy(file)
            elif self._form == ".npz":
                self._write_npz(file)
            else:
                WRITERS[path.suffix.lower()](self.tables(), file)

    def _computed(self, files: Sequence[Path]) -> Iterator[tuple[Chunk[Arrays], Arrays]]:
        model, broken, any_read = self._model, self.skipped, False
        chunks = one_ahead(model.reader.read_chunks(files, model.schema))
        while chunk := stage("data")(next)(chunks, None):
            broken += chunk.broken
            # After a broken file the rest are only read, so that one error names them all.
            if len(chunk.names) and (self._request.skip_broken or not broken):
                any_read = True
                model.pipeline.check_ids(chunk.inputs, f"the samples from {chunk.names[0]}")
                with stage("predict"):
                    outputs = model.predictor(chunk.inputs)
                yield chunk, outputs
        listing = "".join(f"\n  {line}" for line in broken)
        if broken and not (self._request.skip_broken and any_read):
            advice = "" if self._request.skip_broken else " Remove them, or add --skip-broken."
            raise InputError(f"{len(broken):,} of the images cannot be read.{advice}{listing}")
        if broken:
            _log.warning("%s of the images cannot be read, and were skipped:%s", f"{len(broken):,}", listing)

    def _counted(self) -> Iterator[tuple[Chunk[Arrays], Arrays]]:
        self.count = 0
        for chunk, outputs in self._computed(self._request.files):
            self.count += len(chunk.names)
            if self._form != "table" and chunk.notes:
                warn_of_odd_rows(chunk.names, chunk.notes)
            yield chunk, outputs

    def _points(self, outputs: Arrays) -> Array:
        points = on_host(self._task.comparable, *outputs.values())
        assert points is not None
        return points

    def _write_npz(self, file: BinaryIO) -> None:
        parts = [(chunk.names, outputs) for chunk, outputs in self._counted()]
        arrays = gallery_arrays(self._model, [name for names, _ in parts for name in names])
        for name, shape in self._model.output_shapes.items():
            arrays[name] = np.concatenate([x[name] for _, x in parts]).reshape(-1, *shape)
        with zipfile.ZipFile(file, "w") as archive:  # numpy.savez reserves some names.
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array)

    def _write_npy(self, file: BinaryIO) -> None:
        def write_header(rows: int) -> None:
            # NumPy pads the header so that the first axis can grow without moving the data.
            shape = (rows, *next(iter(self._model.output_shapes.values())))
            np.lib.format.write_array_header_1_0(
                file, {"descr": dtype, "fortran_order": False, "shape": shape}
            )

        dtype = "<f8" if self._task.target.shift else "<f4"
        write_header(0)
        file.writelines(x.astype(dtype).tobytes() for _, outputs in self._counted() for x in outputs.values())
        file.seek(0)
        write_header(self.count)


def _with_outputs_for(model: LoadedModel, form: str, gallery: Path | None) -> LoadedModel:
    """A gallery uses the embeddings. Of an imported model, the first output is used where not all fit."""
    tasks = model.pipeline.tasks
    if gallery:
        return model.only([embedding_output(model) or next(iter(tasks))])
    all_fit = form == ".npz" or (form == "table" and all(len(task.shape) == 1 for task in tasks.values()))
    return model if all_fit or model.experiment else model.only(list(tasks)[:1])
