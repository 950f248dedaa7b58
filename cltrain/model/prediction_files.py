"""Predictions for users' files, as arrays and as CSV."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cltrain.data.inputs import as_samples, read_npy
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.formats.atomic import replacing
from cltrain.model.trained import Model


class Prediction(NamedTuple):
    input: str
    prediction: str
    probability: float


class Predictions:
    """The outputs for all samples of the files, in their order."""

    def __init__(self, model: Model, files: Sequence[Path]):
        # All files are checked before any is computed.
        samples = [as_samples(read_npy(file), model.checkpoint.description, str(file)) for file in files]
        self._model = model
        self._counts = [(file, len(part)) for file, part in zip(files, samples, strict=True)]
        self.outputs: Array = np.concatenate([model.outputs(part) for part in samples])

    def rows(self) -> list[Prediction]:
        """Each sample's likeliest class."""
        names = (f"{file}[{row}]" for file, count in self._counts for row in range(count))
        classes = self._model.checkpoint.description.classes
        return [
            Prediction(name, classes[shares.argmax()], float(shares.max()))
            for name, shares in zip(names, self._model.probabilities(self.outputs), strict=True)
        ]

    def as_csv(self) -> str:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(Prediction._fields)
        writer.writerows((_inert(name), _inert(label), f"{share:.6f}") for name, label, share in self.rows())
        return text.getvalue()

    def write(self, path: Path) -> None:
        with replacing(path) as file:
            if path.suffix.lower() == ".npy":
                np.save(file, self.outputs)
            else:
                file.write(self.as_csv().encode(errors="surrogateescape"))


def check_output(path: Path, inputs: Sequence[Path]) -> None:
    """Refuses, before any work is done, a file that predictions cannot or must not be written to."""
    if path.suffix.lower() not in (".csv", ".npy") or path.is_dir():
        raise InputError(f"{path}: expected a .csv file, for classes, or a .npy file, for raw outputs.")
    if not path.parent.is_dir():
        raise InputError(f"{path}: the folder {path.parent} does not exist. Create it first.")
    if path.exists() and any(file.exists() and path.samefile(file) for file in inputs):
        raise InputError(f"{path} is also an input, and would be overwritten. Choose another name.")


def _inert(text: str) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula. Numbers need none."""
    is_formula = text.startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(r"[+-][\d.]+", text)
    return f"'{text}" if is_formula else text
