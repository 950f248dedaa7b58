"""The `train` section of a config."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt, field_validator

from cltrain.spec.options import Also, Options
from cltrain.spec.problems import suggest


@dataclass(frozen=True)
class Monitor:
    """The figure by which epochs are compared."""

    name: str
    maximise: bool
    tolerance: float = 0.0

    def improves(self, score: float, best: float | None, earlier: Sequence[float] = ()) -> bool:
        """Whether an epoch replaces the `best` one that is kept, given all the `earlier` scores."""
        if not math.isfinite(score):
            return False
        if self.tolerance and (finite := [each for each in earlier if math.isfinite(each)]):
            top = max(finite) if self.maximise else min(finite)
            if abs(score - top) <= self.tolerance * abs(top):
                return True
        return best is None or (score > best if self.maximise else score < best)


class EarlyStopping(Options):
    """Ends the run when `monitor` has stopped improving."""

    patience: PositiveInt
    """How many epochs in a row may pass without improvement."""
    min_delta: NonNegativeFloat = 0.0
    """An epoch improves only if it beats the last one that did by more than this."""

    hints: ClassVar[dict[str, str]] = {
        "monitor": "It belongs under 'train', and picks the best epoch too.",
        "mode": "The direction follows from the metric. Remove the key.",
        "restore_best_weights": "best.h5 always holds the best epoch. Remove the key.",
    }

    def ends(self, scores: Sequence[float], maximise: bool) -> bool:
        """Whether the run ends after the epochs with these scores."""
        best, waited = math.inf, 0
        for cost in (-score if maximise else score for score in scores):
            best, waited = (cost, 0) if cost < best - self.min_delta else (best, waited + 1)
        return waited >= self.patience


def _patience_alone(value: Any) -> Any:
    if value is True:
        raise ValueError("expected the number of epochs to wait, found true. Write 'early_stopping: 5'.")
    if value is None or value is False:
        return None
    return value if isinstance(value, dict | EarlyStopping) else {"patience": value}


class TrainSection(Options):
    """How long to train, what a step does beside the optimizer's rule, and which epoch is the best."""

    epochs: PositiveInt = 10
    """Passes over the training split."""
    max_steps: PositiveInt | None = None
    """Stops after this many steps. The schedule still spans all the epochs."""
    monitor: str | None = None
    """The figure that picks best.h5. By default val_loss, or val_iou for masks and val_map for boxes."""
    tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """best.h5 holds the last epoch whose `monitor` is within this share of the best."""
    early_stopping: Annotated[
        EarlyStopping | None, BeforeValidator(_patience_alone), Also(PositiveInt | Literal[False])
    ] = None
    """Stops after this many epochs in a row in which `monitor` did not improve."""
    checkpoint_every: PositiveInt | None = None
    """Also saves last.h5 after every so many steps, whatever that costs."""
    accumulate: PositiveInt = 1
    """A step averages the gradients of this many batches, in the memory of one."""
    clip_norm: PositiveFloat | None = None
    """Shrinks all gradients together, so that their joint L2 norm is at most this."""
    clip_value: PositiveFloat | None = None
    """Limits each element of each gradient to this size, before `clip_norm`."""
    ema: Annotated[float, Field(gt=0, lt=1), Also(bool)] | None = None
    """Validates and saves a moving average of the weights, with this decay a step; true means 0.999."""
    init_from: Path | None = None
    """A run folder or a model file to take the first weights from. They match by layer name."""
    tensorboard: bool = False
    """Also logs each epoch for TensorBoard, in the run's folder. Needs the extra `tensorboard`."""

    hints: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("pretrained", "weights", "load_from", "fine_tune_from"), "init_from"),
        **dict.fromkeys(("accumulate_grad_batches", "gradient_accumulation_steps"), "accumulate"),
        **dict.fromkeys(("gradient_clip_val", "max_grad_norm", "grad_clip"), "clip_norm"),
        "patience": "early_stopping",
        "max_epochs": "epochs",
        "batch_size": "It belongs under 'data'.",
        "lr": "It belongs to the optimizer: 'optimizer: {adamw: {lr: 1e-3}}'.",
    }

    @field_validator("ema", mode="before")
    @classmethod
    def _decay_from_switch(cls, value: Any) -> Any:
        return (0.999 if value else None) if isinstance(value, bool) else value

    def watched(self, directions: Mapping[str, str], validated: bool, default: str = "loss") -> Monitor:
        """`directions` holds "min" or "max" for the loss and each metric, as `Objective.directions` does."""
        choices = {name: way for name, way in directions.items() if not name.startswith("val_")}
        if validated:
            choices |= {f"val_{name.removeprefix('val_')}": way for name, way in directions.items()}
        name = self.monitor or "val_" * validated + (default if default in directions else "loss")
        if name in choices:
            return Monitor(name, choices[name] == "max", self.tolerance)
        if (trained := name.removeprefix("val_")) in choices:
            advice = f"Raise data.validation above 0, or monitor '{trained}'."
            raise self.error(f"'{name}' needs validation samples, and there are none. {advice}", "monitor")
        if f"val_{trained}" in directions:
            advice = f"Monitor 'val_{trained}'." if validated else "Raise data.validation above 0."
            raise self.error(f"'{trained}' is measured only on validation samples. {advice}", "monitor")
        raise self.error(f"this run does not measure '{name}'. {suggest(name, choices)}", "monitor")
