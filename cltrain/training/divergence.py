"""Why a run's numbers stopped being finite, and in which layer."""

import math
from collections.abc import Mapping

import numpy as np

from cltrain.data.feeding.epochs import Lengths
from cltrain.engine import Tensor
from cltrain.optim.loss_scale import all_finite
from cltrain.training import accumulation
from cltrain.training.step import TrainingStep
from cltrain.training.update import FAILED_STEP, STEP, UPDATES

_FINITE = "probe/"
_LARGEST_TO_SQUARE = 1e18


def diagnose(step: TrainingStep, debug: bool, skipped: bool = False) -> str:
    """With `debug`, no step was taken after the one that failed. The state cannot train on afterwards."""
    failed = int(step.state[FAILED_STEP])
    if not failed and (skipped or not math.isfinite(step.totals.read()["loss"])):
        failed = int(step.state[STEP])  # A skipped step changed nothing, so the last can be taken again.
    cause = _likely_cause(step, failed, skipped)
    if not debug:
        return f"{cause}\n  With --debug, fit names the first layer that is not finite."
    found = _spoiled_weight(step) or (_first_in_step(step, failed) if failed else None)
    found = found or "No layer's output or weight shows it: a sum over steps, or the optimizer, overflowed."
    return f"{found}\n  {cause}"


def _likely_cause(step: TrainingStep, failed: int, skipped: bool) -> str:
    measured = (each.statistics for each in step.plan.dataset.schema.targets.values() if each.statistics)
    if targets := next((each for each in measured if each.high - each.low > _LARGEST_TO_SQUARE), None):
        return (
            f"The targets reach from {targets.low:.3g} to {targets.high:.3g}, and float32 cannot hold the "
            "squares of such errors. Remove rows whose target stands for 'missing', or use a larger unit."
        )
    if skipped and step.amp == "fp16":
        return "fp16 skips steps until it finds a loss scale that fits. Train for longer, or use amp=bf16."
    if skipped:
        return "The loss is finite, so some layer or loss has no finite slope here, like a square root at 0."
    if failed == 1 or not step.state[UPDATES]:
        cause = (
            "No weight had changed yet, so the inputs or the initial weights are probably too large: "
            "put 'normalize' in data.transforms, check the initializers"
        )
    else:
        cause = (
            f"The learning rate, {step.plan.experiment.optimizer.lr:g}, may be too high: lower optimizer.lr"
        )
        cause += "" if step.plan.experiment.train.clip_norm else ", set train.clip_norm=1"
    return cause + (", or use amp=bf16, which has a wider range." if step.amp == "fp16" else ".")


def _spoiled_weight(step: TrainingStep) -> str | None:
    """A gradient spoils all the layers before its own, so the last is the nearest to the cause."""
    network = step.plan.pipeline.network
    for name in reversed(network.weights):
        if not np.isfinite(step.state[step.update.live(name)]).all():
            row = next(row for row in network.layers if row.name == network.weights[name].layer)
            return f"An update left the weight {name} not finite, in {row.label}; none after it."
    return None


def _first_in_step(step: TrainingStep, failed: int) -> str | None:
    """Takes the step again, which changed no weight, with the same samples and random numbers."""
    state, first_batch = step.state, (failed - 1) * step.plan.accumulate
    epoch = (failed - 1) // step.plan.steps_per_epoch + 1
    watched = list(_watched(step, {}, state.tensors, epoch))

    def probe(lengths: Lengths, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        values = _watched(step, lengths, tensors, epoch)
        return {_FINITE + name: all_finite([value]).astype("int32") for name, value in values.items()}

    state.update({STEP: failed - 1, **{_FINITE + name: 1 for name in watched}})
    program = step.fed(probe, lambda: first_batch)
    for taken in range(step.plan.accumulate):
        if step.plan.accumulate > 1:
            state[accumulation.TAKEN] = taken
        program()
        spoiled = step.ranks.from_all({name for name in watched if not state[_FINITE + name]})
        if first := next((name for name in watched if any(name in each for each in spoiled)), None):
            return f"The first values that are not finite are in {first}."
    return None


def _watched(
    step: TrainingStep, lengths: Lengths, tensors: Mapping[str, Tensor], epoch: int
) -> dict[str, Tensor]:
    """In the order in which a step computes them."""
    backward = step.backward(lengths, tensors, epoch)
    inputs = backward.forward.inputs
    return {
        **{
            f"the model's input{f' {name}' * (len(inputs) > 1)}, after augmentation and transforms": x
            for name, x in inputs.items()
            if x.dtype != "int32"
        },
        **{f"the output of {row.label}": output for row, output in backward.forward.layers},
        "the loss, though the output of every layer is finite": backward.loss,
        **{f"the gradient of {name}": value for name, value in reversed(backward.gradients.items())},
    }
