"""What all ranks must agree on: the run, its precision, its shards, and their copies of its state."""

import logging
import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np

from cltrain.checkpoint.format import Checkpoint, Fingerprint, RunRecord
from cltrain.data.feeding.ranks import Ranks
from cltrain.engine import Device, State
from cltrain.engine.backend import Amp
from cltrain.errors import InputError
from cltrain.experiment.config import Experiment
from cltrain.nn.network import Network
from cltrain.spec.plugins import load_plugins
from cltrain.training.plan import Plan

if TYPE_CHECKING:
    from cltrain.engine.opencl.device import OpenCLDevice

_log = logging.getLogger(__name__)
FEWEST_FOR_BATCH_NORM = 8
STEPS_BETWEEN_COPIES = 100
"""Where devices round differently. They drift by a rounding error a step; a copy costs a few steps' sums."""


def instruct(ranks: Ranks, experiment: Experiment, resumed: Checkpoint | None = None) -> None:
    """Tells the other ranks what to prepare, so that they need neither the config nor the run's folder."""
    if resumed and resumed.training:  # Its arrays follow once the ranks have room for them.
        resumed = replace(resumed, weights={}, training=replace(resumed.training, arrays={}))
    ranks.from_lead((experiment, resumed))


def instructions(ranks: Ranks) -> tuple[Experiment, Checkpoint | None]:
    load_plugins()
    return cast(tuple[Experiment, Checkpoint | None], ranks.from_lead(None))


def agreed_amp(device: Device, plan: Plan, ranks: Ranks) -> Amp:
    """What `amp: auto` means. Ranks must have one graph, and so one precision."""
    own = "off" if device.name == plan.float32_device else device.amp_for(plan.pipeline.network.single.flops)
    fastest = set(ranks.from_all(own))
    if len(fastest) > 1:
        _log.info("Not every device gains from 16 bits, so all train in float32.")
    return fastest.pop() if len(fastest) == 1 else "off"


def validation_amp(amp: Amp, device: Device, plan: Plan, ranks: Ranks) -> Amp:
    """Predictions are in float32. It costs a CPU little to score in that too, and a GPU much."""
    is_free_to_choose = plan.experiment.amp == "auto" and amp != "off"
    return "off" if is_free_to_choose and all(ranks.from_all(device.kind == "cpu")) else amp


def check_shards(experiment: Experiment, network: Network, batch_size: int, ranks: int) -> None:
    if ranks == 1:
        return
    data, advice = experiment.data, "Raise it, or use fewer ranks."
    if batch_size < ranks:
        message = f"it is the batch of all ranks together, and {ranks} ranks cannot share {batch_size}."
        raise data.error(f"{message} {advice}", "batch_size")
    if data.holdout.copies > 1 and (own := batch_size // data.holdout.copies) % ranks:
        message = f"with folds or a refit, the {ranks} ranks need equal shares of it, and it is {own}."
        raise data.error(message, "batch_size")
    share = -(-batch_size // data.holdout.copies // ranks)
    training = {each.layer for each in network.weights.values() if each.trainable}
    norms = [x for x in network.layers if x.name in training and f"{x.name}/moving_mean" in network.weights]
    if norms and share < min(FEWEST_FOR_BATCH_NORM, batch_size):
        message = f"batch_norm sees only its own rank's samples, which are {share} of {batch_size}"
        if share == 1 and any(len(row.shape) == 1 for row in norms):
            raise data.error(f"{message}, and cannot normalise one. {advice}", "batch_size")
        _log.warning("%s", data.error(f"{message}: its statistics are noisy. {advice}", "batch_size"))


class Replicas:
    def __init__(self, state: State, changing: Sequence[str], ranks: Ranks):
        self._state, self._changing, self._ranks = state, changing, ranks
        found = ranks.from_all((state.device.name, _arithmetic(state.device)))
        self.devices = [name for name, _ in found]
        self.drift = len(set(found)) > 1
        """Whether the ranks may make different bits of the same sums."""

    def start_alike(self, steps: int, record: RunRecord) -> tuple[int, RunRecord]:
        """The lead's steps and record. Even fresh weights are copied: machines may draw them differently."""
        own = record.splits
        steps, record = self._ranks.from_lead((steps, record))
        _check_same_data(own, record.splits)
        if self._ranks.count > 1:
            self._copy()
        return steps, record

    def mend(self, steps: int, end_of_epoch: int) -> None:
        """After each step. Validation then measures the very weights that are saved."""
        if steps % STEPS_BETWEEN_COPIES == 0 or steps == end_of_epoch:
            self._copy()

    def _copy(self) -> None:
        state, leads = self._state, self._ranks.leads
        for name in self._changing:
            held = state.tensors[name]
            array = np.array(state[name], order="C") if leads else np.empty(held.shape, held.dtype)
            self._ranks.copy_from_lead(array.reshape(-1))
            if not leads:
                state[name] = array


def _arithmetic(device: Device) -> tuple[str, str]:
    if device.kind == "numpy":
        return platform.node(), np.__version__
    opened = cast("OpenCLDevice", device)
    return opened.cache.folder.name, repr(opened.target)


def _check_same_data(own: Mapping[str, Fingerprint], leads: Mapping[str, Fingerprint]) -> None:
    for name in {**own, **leads}:
        if own.get(name) != leads.get(name):
            here, there = (each[name].samples if name in each else 0 for each in (own, leads))
            found = "other values or order" if here == there else f"{here:,} samples, not {there:,}"
            raise InputError(
                f"its {name} split differs from rank 0's: it has {found}. Give every machine the same files."
            )
