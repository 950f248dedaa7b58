"""Whether losses, metrics and a network's output fit the targets."""

from collections.abc import Sequence

from cltrain.data.description import DataDescription
from cltrain.nn import Loss, Metric
from cltrain.nn.layer import show_shape
from cltrain.nn.losses.classification import BinaryCrossEntropy, ScoreLoss, SoftmaxLoss
from cltrain.nn.losses.embedding import PairLoss
from cltrain.nn.metrics.classification import ScoreMetric
from cltrain.nn.network import Network
from cltrain.nn.targets import KIND_NAMES, Targets
from cltrain.spec.problems import ConfigError, Problem


def check_kinds(components: Sequence[Loss | Metric], description: DataDescription, embeds: bool) -> None:
    kind, problems = description.target_kind, list[Problem]()
    for each in components:
        if kind not in each.accepts:
            family = Loss if isinstance(each, Loss) else Metric
            fitting = [name for name, other in family.registered().items() if kind in other.accepts]
            message = (
                f"it judges {' or '.join(KIND_NAMES[accepted] for accepted in each.accepts)}, but the "
                f"targets are {description.summary()}. If they are misread, set data.task. "
                f"Otherwise choose from: {', '.join(fitting)}."
            )
        elif isinstance(each, PairLoss) and description.positions:
            message = f"it needs one class for each sample, but the targets are {description.summary()}."
        elif isinstance(each, SoftmaxLoss) and any(isinstance(x, BinaryCrossEntropy) for x in components):
            message = "it cannot share its outputs with binary_cross_entropy. Keep one of the two."
        elif isinstance(each, ScoreMetric) and embeds:
            message = "it needs class scores, but this loss trains embeddings. Use recall_at_k."
        else:
            continue
        problems += each.error(message).problems
    if problems:
        raise ConfigError(*problems)


def at_last_layer(network: Network, message: str) -> ConfigError:
    return ConfigError(Problem(message, network.layers[-1].place, network.layers[-1].path))


def check_embedding(network: Network) -> None:
    if len(network.output_shape) != 1:
        raise at_last_layer(
            network,
            "expected the model's output to be (batch, features), an embedding for each sample, found "
            f"{show_shape((1, *network.output_shape))}. Put 'flatten' or 'global_avg_pool' before the end.",
        )


def check_output_shape(
    network: Network, description: DataDescription, targets: Targets, losses: Sequence[Loss]
) -> None:
    found, width = network.output_shape, len(targets.classes) or description.outputs
    needs_softmax = any(isinstance(loss, SoftmaxLoss) for loss in losses)
    lone_score = targets.has_two_classes and found == (*description.positions, 1)
    if found == (*description.positions, width) or (lone_score and not needs_softmax):
        return
    wanted = (*description.positions, 1 if targets.has_two_classes and targets.one_vs_rest else width)
    if lone_score:
        advice = "Give it $outputs, or use 'loss: binary_cross_entropy' with one output"
    elif not description.positions:
        advice = "End the model with 'dense: $outputs'"
        advice += ", after 'flatten' or 'global_avg_pool'" if len(found) > 1 else ""
    elif found[:-1] == wanted[:-1]:
        advice = "Give the last layer $outputs filters or units"
    else:
        advice = "Undo each pooling or stride with 'upsample', or end with 'reshape'"
    meaning = {"values": "the shape of the targets", "multi_label": "a score for each label"}
    raise at_last_layer(
        network,
        f"expected the model's output to be {show_shape((1, *wanted))}, "
        f"{meaning.get(targets.kind, 'a score for each class')}, found {show_shape((1, *found))}. {advice}.",
    )


def check_final_activation(network: Network, targets: Targets, losses: Sequence[Loss]) -> None:
    """A loss takes the place of the activation that it has inside, but of no other."""
    scoring = [loss for loss in losses if isinstance(loss, ScoreLoss)]
    independent = targets.one_vs_rest or targets.kind == "multi_label" or network.output_shape[-1] == 1
    if scoring and network.ends_in and (network.ends_in == "sigmoid") != independent:
        reading, other = "through one softmax", "binary_cross_entropy"
        if independent:
            reading, other = "each through a sigmoid", "cross_entropy"
        advice = f", or use 'loss: {other}'" if targets.kind in ("classes", "soft") else ""
        raise at_last_layer(
            network,
            f"the model ends in {network.ends_in}, but {scoring[0].type_name} reads these outputs {reading}. "
            f"Remove the {network.ends_in}{advice}.",
        )
