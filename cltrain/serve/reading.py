"""From a request's samples to chunks, through the model's own reader.

Readers open the paths that they are given, and those in a table's cells. So they only ever see the paths of
temporary files, into which the request's bytes are written.
"""

import base64
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from cltrain.data.arrays import Chunk
from cltrain.data.images.decode import BrokenImage, read_header
from cltrain.data.samples import Arrays
from cltrain.data.schema import Schema
from cltrain.data.tables.cells import fold_name
from cltrain.errors import InputError
from cltrain.inference.imported.reader import imported_inputs
from cltrain.inference.loading import LoadedModel
from cltrain.serve import limits
from cltrain.serve.bodies import Given, Upload
from cltrain.serve.limits import check_limit

PHOTOS = "photos"
_TEXT_TABLES = (".csv", ".tsv", ".txt", ".jsonl")
_PACKED = (b"PK", b"\x1f\x8b", b"PAR1", b"\xd0\xcf\x11\xe0")
"""How workbooks and compressed files start. They could expand far beyond the limit on a body."""
_NPY = b"\x93NUMPY"


def photo_columns(schema: Schema) -> list[str]:
    return [name for name, each in schema.features.items() if each.cell_type == "path"]


def forms_of(schema: Schema) -> dict[str, str]:
    """The ways in which this model can be given samples, the most natural first, and what each holds."""
    features = list(schema.features.values())
    if any(each.cell_type for each in features):
        is_text = len(features) == 1 and features[0].as_input().vocabulary
        forms = {"texts": "a list of texts"} if is_text else {}
        forms["rows"] = "a list of objects, each with a value for each column"
        return forms | ({} if photo_columns(schema) else {"file": "tables as text, such as CSV"})
    if len(features) > 1:
        return {"arrays": "an object with a list of samples for each input"}
    arrays = {"arrays": f"a list of samples of the shape {features[0].shape}"}
    if schema.describe().takes_images or any(each.scaling for each in imported_inputs(schema).values()):
        return {"file": PHOTOS} | arrays
    return arrays | {"file": ".npy files"}


def decoded_photo(text: str, place: str) -> Upload:
    """From base64, bare or in a data URL."""
    try:
        content = text.partition(";base64,")[2] if text.startswith("data:") else text
        return Upload(place, base64.b64decode("".join(content.split()), validate=True))
    except ValueError:
        raise InputError(
            f"{place}: expected a photo's bytes, as base64 or as the name of a `file` part of this request. "
            "The server opens no path and no URL."
        ) from None


class Reading(ExitStack):
    """One request's. Its files last until it is closed."""

    def __init__(self, model: LoadedModel, forms: Mapping[str, str]):
        super().__init__()
        self._model, self._forms = model, forms
        self._names: dict[str, str] = {}  # By the path of its copy, the client's name for a file.
        self.pixels = 0

    def chunks(self, given: Given) -> Iterator[Chunk[Arrays]]:
        """Checks the limits at once, and decodes as the chunks are taken."""
        reader, schema = self._model.reader, self._model.schema
        found = {form: values for form, values in given.samples if values is not None}
        if given.files and not ("rows" in found and photo_columns(schema)):
            found["file"] = given.files
        if len(found) != 1 or not found.keys() <= self._forms.keys():
            takes = ", or ".join(f"`{form}` ({content})" for form, content in self._forms.items())
            raise InputError(f"this model takes {takes}. Found {' and '.join(found) or 'none of these'}.")
        [(form, values)] = found.items()
        if form == "file":
            check_limit(len(values), limits.MOST_FILES, "files")
            return reader.read_chunks([*map(self._file, values)], schema)
        if form == "arrays":
            if not isinstance(values, dict if len(schema.features) > 1 else list):
                raise InputError(f"arrays: expected {self._forms[form]}.")
            return reader.value_chunks(values, schema, form)
        check_limit(len(values), limits.MOST_ROWS, form)
        columns = self._columns(values) if form == "rows" else dict.fromkeys(schema.features, values)
        return reader.value_chunks(self._with_photos(columns, given.files), schema, form)

    def as_given(self, text: str) -> str:
        """With the client's names in the place of the private paths."""
        if text in self._names:
            return self._names[text]
        for path, name in self._names.items():
            text = text.replace(path, name)
        return text

    def with_given_names(self, chunk: Chunk[Arrays]) -> Chunk[Arrays]:
        if not self._names:
            return chunk
        cells = chunk.cells and replace(chunk.cells, packed=tuple(map(self.as_given, chunk.cells.packed)))
        return replace(chunk, names=[*map(self.as_given, chunk.names)], cells=cells)

    def _columns(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
        """A key that only some rows have is a gap in the others."""
        names = dict.fromkeys(name for row in rows for name in row)
        check_limit(len(names) * len(rows), limits.MOST_CELLS, "cells")
        return {name: [row.get(name) for row in rows] for name in names or [""]}

    def _with_photos(self, columns: Mapping[str, list[Any]], files: Sequence[Upload]) -> dict[str, list[Any]]:
        """Every column that a reader could take for one of photos gets private paths."""
        photos, named = set(map(fold_name, photo_columns(self._model.schema))), {x.name: x for x in files}
        if len(named) < len(files):
            raise InputError("two `file` parts have the same name, so a row cannot name one. Rename it.")

        def checked(value: Any, place: str, is_photo: bool) -> Any:
            if isinstance(value, list | dict):
                raise InputError(f"{place}: expected a number, a text or null, found a list or an object.")
            if is_photo and value not in (None, ""):
                return str(self._photo(named.get(value) or decoded_photo(str(value), place)))
            if isinstance(value, str):
                _check_length(len(value))
            return value

        return {
            name: [checked(x, f"'{name[:100]}' in row {row}", is_photo) for row, x in enumerate(values)]
            for name, values in columns.items()
            for is_photo in [fold_name(name) in photos]
        }

    def _file(self, upload: Upload) -> Path:
        if "rows" in self._forms:
            return self._table(upload)
        if upload.content.startswith(_NPY) or self._forms["file"] != PHOTOS:
            return self._saved(upload, ".npy")
        return self._photo(upload)

    def _table(self, upload: Upload) -> Path:
        if upload.content.startswith(_PACKED):
            raise InputError(f"{upload.name}: expected a table as text. Save it as CSV, or send its `rows`.")
        lines = max(map(upload.content.count, (b"\n", b"\r")))
        check_limit(lines - 1, limits.MOST_ROWS, "rows")
        _check_length(max(map(len, upload.content.splitlines()), default=0))
        suffix = os.path.splitext(upload.name)[1].lower()  # noqa: PTH122
        return self._saved(upload, suffix if suffix in _TEXT_TABLES else ".csv")

    def _photo(self, upload: Upload) -> Path:
        check_limit(len(self._names) + 1, limits.MOST_FILES, "or more photos")
        path = self._saved(upload, ".photo")
        try:
            height, width, channels, _ = read_header(str(path))
        except BrokenImage as error:
            raise InputError(f"{error}.") from None
        self.pixels += height * width * math.ceil(channels / 4)
        check_limit(self.pixels, limits.MOST_PIXELS, "pixels", "Send fewer or smaller photos.")
        return path

    def _saved(self, upload: Upload, suffix: str) -> Path:
        """The file has a random name, and only this user can read it."""
        handle, path = tempfile.mkstemp(suffix, "cltrain-")
        self.callback(os.unlink, path)
        with os.fdopen(handle, "wb") as file:
            file.write(upload.content)
        self._names[path] = upload.name[:1000].replace("\0", " ")
        return Path(path)


def _check_length(characters: int) -> None:
    check_limit(characters, limits.MOST_CHARACTERS, "characters in one text or line", "Shorten it.")
