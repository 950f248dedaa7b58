"""Train neural networks from YAML on any GPU or CPU.

    run = cltrain.fit("configs/cnn.yaml", ["train.epochs=3"])
    outputs = cltrain.load(run).predict(images)

Public are these two functions, the classes that plug-ins build on, `cltrain.engine` and `cltrain.torch`.
Everything is imported at first use, so that the command line starts quickly.
"""

from __future__ import annotations

import importlib
import json
import signal
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cltrain.data.description import DataDescription, Target
    from cltrain.data.features import Feature
    from cltrain.data.sources import Source
    from cltrain.data.splits import Split
    from cltrain.data.transforms import Transform
    from cltrain.inference.model import Model
    from cltrain.interop.onnx.exporter.writer import Writer
    from cltrain.nn import Batch, Layer, Loss, Metric, Scope
    from cltrain.nn.initializers import Initializer
    from cltrain.optim.optimizers import Optimizer
    from cltrain.optim.schedulers import Scheduler
    from cltrain.spec.options import Fitted
    from cltrain.tasks import Task
    from cltrain.tasks.base import Baseline
    from cltrain.tasks.sections import Histogram, Plot, Section, Series, Table
    from cltrain.training.listener import FitResult

__version__ = "0.2.0.dev0"
__all__ = [
    "Baseline",
    "Batch",
    "DataDescription",
    "Feature",
    "Fitted",
    "Histogram",
    "Initializer",
    "Layer",
    "Loss",
    "Metric",
    "Optimizer",
    "Plot",
    "Scheduler",
    "Scope",
    "Section",
    "Series",
    "Source",
    "Split",
    "Table",
    "Target",
    "Task",
    "Transform",
    "Writer",
    "fit",
    "load",
]

_HOMES = {
    **dict.fromkeys(("Batch", "Layer", "Loss", "Metric", "Scope"), "cltrain.nn"),
    **dict.fromkeys(("DataDescription", "Target"), "cltrain.data.description"),
    **dict.fromkeys(("Baseline", "Task"), "cltrain.tasks.base"),
    **dict.fromkeys(("Histogram", "Plot", "Section", "Series", "Table"), "cltrain.tasks.sections"),
    "Feature": "cltrain.data.features",
    "Fitted": "cltrain.spec.options",
    "Split": "cltrain.data.splits",
    "Writer": "cltrain.interop.onnx.exporter.writer",
    "Initializer": "cltrain.nn.initializers",
    "Optimizer": "cltrain.optim.optimizers",
    "Scheduler": "cltrain.optim.schedulers",
    "Source": "cltrain.data.sources",
    "Transform": "cltrain.data.transforms",
}


def fit(
    config: str | PathLike[str],
    overrides: Sequence[str] | Mapping[str, Any] | None = None,
    *,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
) -> FitResult:
    """Trains as `cltrain fit` does, and prints nothing.

    `overrides` is a list such as ["train.epochs=3"], or a map such as {"train.epochs": 3}. The result has
    `run`, `device`, `epochs`, `steps`, `seconds` and `metrics`, and `load` takes it. After Ctrl-C the run
    is saved, and then KeyboardInterrupt is raised; `resume` continues it.
    """
    from cltrain.experiment.config import load_experiment
    from cltrain.report.reporter import Reporter
    from cltrain.spec.values import plain
    from cltrain.training.fit import Trainer

    if isinstance(overrides, Mapping):
        overrides = [f"{key}={json.dumps(plain(v), ensure_ascii=False)}" for key, v in overrides.items()]
    changes = [overrides] if isinstance(overrides, str) else list(overrides or ())
    folder = None if out is None else Path(out)
    if resume:
        result = Trainer(Reporter()).resume(Path(config), folder, changes)
    else:
        result = Trainer(Reporter()).fit(load_experiment(Path(config), changes), folder, changes)
    if result.signal:
        signal.raise_signal(result.signal)
    return result


def load(model: str | PathLike[str] | None = None, *, device: str | int = "auto") -> Model:
    """The model of a run folder, a model file or `hf:NAME`, by default of the newest run.

    It has `predict`, `evaluate` and `export`.
    """
    from cltrain.inference.loading import load_model
    from cltrain.inference.model import Model

    return Model(load_model(model, device))


def __dir__() -> list[str]:
    return [*__all__, "engine"]


if not TYPE_CHECKING:  # A checker that saw this would pass any misspelt name.

    def __getattr__(name: str) -> Any:
        if name == "engine":
            return importlib.import_module("cltrain.engine")
        if name not in _HOMES:
            raise AttributeError(f"module 'cltrain' has no attribute '{name}'")
        return getattr(importlib.import_module(_HOMES[name]), name)
