"""A trained model, as `cltrain.load` gives it."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from cltrain.inference.evaluation import evaluate
from cltrain.inference.export.writing import export
from cltrain.inference.loading import LoadedModel


class Model:
    def __init__(self, loaded: LoadedModel):
        self.loaded = loaded
        """Private. It is the latest that `predict` used, whose compiled programs serve the next call."""

    def predict(self, inputs: Any) -> Any:
        """The model's outputs for an array of raw samples, as the training data holds them.

        A model of a table or text takes a file's Path, or the columns by name. Several outputs come as a
        dict, except that an imported model gives its first for one bare array.
        """
        model = self.loaded = self.loaded.sized_for(inputs)
        arrays = model.reader.read_values(inputs, model.schema)
        model.pipeline.check_ids(arrays, "predict")
        outputs = {
            name: x.reshape(-1, *model.output_shapes[name]) for name, x in model.predictor(arrays).items()
        }
        are_named = len(outputs) > 1 and (model.experiment or isinstance(inputs, Mapping))
        return outputs if are_named else next(iter(outputs.values()))

    def evaluate(self, split: str | None = None) -> dict[str, float]:
        """The loss and metrics on "test", "validation" or "train"; by default on test, else validation."""
        return evaluate(self.loaded, split).metrics

    def export(self, path: str | PathLike[str] | None = None, format: str | None = None) -> Path:
        """Writes the model, as ONNX unless the suffix or `format` says otherwise, and returns the file."""
        return export(self.loaded, format, None if path is None else Path(path))
