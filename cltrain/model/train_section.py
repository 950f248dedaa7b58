"""The `train` section of a config."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from pydantic import PositiveInt

from cltrain.spec.options import Options
from cltrain.spec.problems import suggest

_NOT_BUILT = {
    "accumulate": "gradient accumulation",
    "clip_norm": "gradient clipping",
    "clip_value": "gradient clipping",
    "ema": "moving average of the weights",
    "early_stopping": "early stopping",
    "checkpoint_every": "checkpoints by step count",
    "init_from": "training from saved weights",
}


@dataclass(frozen=True)
class Monitor:
    """The figure by which epochs are compared."""

    name: str
    maximise: bool

    def improves(self, score: float, best: float | None) -> bool:
        if not math.isfinite(score):
            return False
        return best is None or (score > best if self.maximise else score < best)


class TrainSection(Options):
    """How long to train, and which epoch counts as the best."""

    epochs: PositiveInt = 10
    max_steps: PositiveInt | None = None
    """Stops after this many steps. The schedule still spans all the epochs."""
    monitor: str | None = None
    """The figure that picks best.h5. By default val_loss, or loss where there is no validation."""

    hints: ClassVar[dict[str, str]] = {
        **{key: f"This version has no {what}. Remove the key." for key, what in _NOT_BUILT.items()},
        "batch_size": "It belongs under 'data'.",
        "lr": "It belongs to the optimizer: 'optimizer: {adamw: {lr: 1e-3}}'.",
    }

    def watched(self, directions: Mapping[str, str], validated: bool) -> Monitor:
        """`directions` holds "min" or "max" for the loss and each metric."""
        choices = dict(directions)
        if validated:
            choices |= {f"val_{name}": direction for name, direction in directions.items()}
        name = self.monitor or ("val_loss" if validated else "loss")
        if name in choices:
            return Monitor(name, maximise=choices[name] == "max")
        if (trained := name.removeprefix("val_")) in choices:
            advice = f"Raise data.validation above 0, or monitor '{trained}'."
            raise self.error(f"'{name}' needs validation samples, and there are none. {advice}", "monitor")
        raise self.error(f"this run does not measure '{name}'. {suggest(name, choices)}", "monitor")
