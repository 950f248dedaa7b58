"""How a head ends: in an activation that a loss would apply again, or in the mean of an ensemble."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from cltrain.engine import Tensor, log_softmax, sigmoid, softmax
from cltrain.nn import Batch
from cltrain.nn.layers.tabular import MEMBER_MEAN, member_mean
from cltrain.tasks.base import final_activation, logits

Join = Callable[[Sequence[Tensor]], Tensor]
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": sigmoid,
    "softmax": softmax,
    "log_softmax": log_softmax,
}


def before_activation(outputs: Sequence[Tensor], join: Join) -> Tensor:
    """Joins outputs of one head so that the result ends in the same final activation."""
    joined, name = join([*map(logits, outputs)]), final_activation(outputs[0])
    return _ACTIVATIONS[name](joined) if name else joined


def before_members(outputs: Sequence[Tensor], join: Join) -> Tensor:
    """Joins outputs of one head so that the result ends in the same mean of an ensemble's members."""
    return member_mean(join([x.inputs[1] for x in outputs])) if _is_mean(outputs[0]) else join(outputs)


def by_member(batch: Batch) -> Batch:
    """With a sample for each member's output, if the head is an ensemble's."""
    if not _is_mean(mean := logits(batch.output)):
        return batch
    members = mean.inputs[1]

    def repeated(x: Tensor) -> Tensor:
        return x[:, None].broadcast_to((*members.shape[:2], *x.shape[1:])).reshape(-1, *x.shape[1:])

    return replace(
        batch,
        output=before_activation([batch.output], lambda _: members.reshape(-1, *mean.shape[1:])),
        target=repeated(batch.target),
        weight=None if batch.weight is None else repeated(batch.weight),
    )


def _is_mean(output: Tensor) -> bool:
    return output.op == "composite" and output.attrs["name"] == MEMBER_MEAN
