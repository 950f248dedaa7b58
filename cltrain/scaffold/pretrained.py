"""What the recipes that start from a pretrained model share: its download, its cost and its schedule."""

from dataclasses import dataclass

from cltrain.engine.devices import list_devices
from cltrain.interop.huggingface import hub
from cltrain.threads import thread_count

_PER_CORE, _OF_A_GPU, _OF_NUMPY, _MOST_CORES = 60e9, 4e12, 10e9, 16
"""The operations in a second of training, for a recent CPU and a modest GPU."""
_STARTING_SECONDS = 40
USUAL_SECONDS, MOST_SECONDS = 12 * 60, 45 * 60
"""What a run should take, and what it may take to have a pretrained model at all."""


def seconds_for(operations: float) -> float:
    """On the device that `fit` will choose."""
    kinds = {each.kind for each in list_devices()}
    return operations / (
        _OF_A_GPU if "gpu" in kinds else _PER_CORE * min(thread_count(), _MOST_CORES) if kinds else _OF_NUMPY
    )


@dataclass(frozen=True)
class Choice:
    name: str
    megabytes: int
    operations: float
    """Of a forward pass, for each token or pixel."""

    def obstacle(self) -> str | None:
        """What keeps its weights away, as advice."""
        if hub.can_fetch(self.name):
            return None
        return (
            f"A pretrained model usually does better, but {self.name} cannot be downloaded now, so this one "
            "trains from scratch. To have it, run init again with a network."
        )

    def findings(self, operations: float) -> list[str]:
        is_here = hub.Repository(self.name).has_weights
        download = (
            "which is on this machine" if is_here else f"which fit downloads once ({self.megabytes} MB)"
        )
        minutes = round((_STARTING_SECONDS + seconds_for(operations)) / 60)
        time = "a minute" if minutes < 2 else f"{minutes if minutes < 10 else 5 * round(minutes / 5)} minutes"
        return [
            f"It starts from the pretrained {self.name}, {download}.",
            f"Training takes about {time} here.",
        ]


@dataclass(frozen=True)
class Schedule:
    """The head learns first, from features that are computed once. Then the body follows, more slowly."""

    head_epochs: int
    body_epochs: int
    head_rate: str
    body_rate: str

    @property
    def passes(self) -> int:
        """Its cost for each sample, in forward passes of the body."""
        return 1 + 3 * self.body_epochs

    def body(self, weights: str) -> str:
        """The layer, as YAML for the model's list."""
        trainable = "false    # only the head learns"
        if self.body_epochs:
            trainable = f"{{from_epoch: {self.head_epochs + 1}}}    # until then, only the head learns"
        return f"pretrained:\n      weights: {weights}\n      trainable: {trainable}\n      name: body"

    def training(self) -> str:
        slower = f", groups: {{body: {{lr: {self.body_rate}}}}}" if self.body_epochs else ""
        scheduler = (
            f"\n  cosine: {{warmup_epochs: {self.head_epochs + 1}}}" if self.body_epochs else " cosine"
        )
        return (
            f"optimizer:\n  adamw: {{lr: {self.head_rate}, weight_decay: 0.01{slower}}}\n"
            f"scheduler:{scheduler}\n"
            f"train:\n  epochs: {self.head_epochs + self.body_epochs}    # the best of them is kept\n"
        )


def affordable_epochs(wanted: int, forward_pass: float) -> int:
    """Of the whole network, given the operations of one pass over the samples."""
    return max(0, min(wanted, int((USUAL_SECONDS / seconds_for(forward_pass) - 1) / 3)))
