"""Whether a config can be shared among so many ranks, and in which precision."""

import logging

from cltrain.data.feeding.ranks import Ranks
from cltrain.engine import Device
from cltrain.engine.backend import Amp
from cltrain.experiment.config import Experiment
from cltrain.nn.network import Network

_log = logging.getLogger(__name__)
FEWEST_FOR_BATCH_NORM = 8


def agreed_amp(device: Device, ranks: Ranks) -> Amp:
    """What `amp: auto` means. Ranks must have one graph, and so one precision."""
    fastest = set(ranks.from_all(device.fastest_amp()))
    if len(fastest) > 1:
        _log.info("Not every device gains from 16 bits, so all train in float32.")
    return fastest.pop() if len(fastest) == 1 else "off"


def check_shards(experiment: Experiment, network: Network, batch_size: int, ranks: int) -> None:
    if ranks == 1:
        return
    advice = "Raise it, or use fewer ranks."
    if batch_size < ranks:
        message = f"it is the batch of all ranks together, and {ranks} ranks cannot share {batch_size}."
        raise experiment.data.error(f"{message} {advice}", "batch_size")
    share = -(-batch_size // ranks)
    norms = [
        row
        for row in network.layers
        if f"{row.name}/moving_mean" in network.weights
        and any(each.trainable for each in network.weights.values() if each.layer == row.name)
    ]
    if norms and share < min(FEWEST_FOR_BATCH_NORM, batch_size):
        message = f"batch_norm sees only its own rank's samples, which are {share} of {batch_size}"
        if share == 1 and any(len(row.shape) == 1 for row in norms):
            raise experiment.data.error(f"{message}, and cannot normalise one. {advice}", "batch_size")
        _log.warning(
            "%s", experiment.data.error(f"{message}: its statistics are noisy. {advice}", "batch_size")
        )
