"""From an experiment, and what is known of its data, to a network and an objective."""

from collections.abc import Sequence
from dataclasses import replace

from cltrain.data.description import DataDescription
from cltrain.engine import Tensor
from cltrain.engine.graph.dtypes import Shape
from cltrain.engine.graph.tensor import placeholder
from cltrain.experiment.config import Experiment
from cltrain.experiment.output_checks import (
    at_last_layer,
    check_embedding,
    check_final_activation,
    check_kinds,
    check_output_shape,
)
from cltrain.experiment.units import choose_units
from cltrain.nn import Batch, Loss, Metric
from cltrain.nn.input_ids import NO_IDS, InputIds
from cltrain.nn.losses.classification import BinaryCrossEntropy, CrossEntropy, ScoreLoss
from cltrain.nn.losses.embedding import PairLoss
from cltrain.nn.losses.regression import MeanSquaredError
from cltrain.nn.metrics.classification import F1, Accuracy, Iou
from cltrain.nn.metrics.ranking import RecallAtK
from cltrain.nn.metrics.regression import R2, Mae, Rmse
from cltrain.nn.network import Network
from cltrain.nn.objective import Objective
from cltrain.nn.output_range import output_range
from cltrain.nn.targets import KIND_NAMES, Targets
from cltrain.spec.problems import suggest


def build_network(
    experiment: Experiment, input_shape: Shape, outputs: int, ids: InputIds = NO_IDS
) -> Network:
    """Raises a ConfigError at the line of the layer that does not fit its input."""
    network = Network(
        experiment.model, experiment.blocks, input_shape, outputs, ids=ids, kept=experiment.kept
    )
    if ids.vocabulary and not network.reads_ids:
        message = "text reaches the model as the ids of its tokens. Start it with 'embedding: 64'."
        raise experiment.error(message, "model")
    return network


def count_outputs(experiment: Experiment, description: DataDescription) -> int:
    """`$outputs`."""
    targets = _describe_targets(experiment.loss or [], description)
    if targets.kind == "values":
        return description.outputs
    return 1 if targets.has_two_classes and targets.one_vs_rest else len(targets.classes)


def _symbolic_output(network: Network) -> Tensor:
    """The graph of inference, to look at and not to run."""
    weights = {name: placeholder(name, weight.shape) for name, weight in network.weights.items()}
    return network.forward(weights, placeholder("input", (2, *network.input_shape))).output


def build_objective(experiment: Experiment, network: Network, description: DataDescription) -> Objective:
    """Raises a ConfigError at the line of a loss, a metric or a last layer that does not fit the targets."""
    losses = experiment.loss or [_default_loss(description, network)]
    embeds = all(isinstance(loss, PairLoss) for loss in losses)
    metrics = _default_metrics(description, embeds) if experiment.metrics is None else experiment.metrics
    check_kinds([*losses, *metrics], description, embeds)
    targets = _describe_targets(losses, description)
    if description.imported:  # It gives what it gives, in the targets' own units.
        mean = description.statistics.mean if description.statistics else targets.mean
        return Objective(losses, metrics, network.ends_in, replace(targets, mean=mean))
    if embeds:
        check_embedding(network)
    else:
        check_output_shape(network, description, targets, losses)
        check_final_activation(network, targets, losses)
    if targets.kind == "values":
        targets = _with_units(targets, description, network, losses)
    if not any(weight.trainable for weight in network.weights.values()):
        raise experiment.error("no layer has weights to train. Add one, or unfreeze one.", "model")
    objective = Objective(losses, metrics, network.ends_in, targets)
    # Options such as class weights are checked where they are used.
    target = placeholder("target", (2, *description.target_shape), "int32")
    trial = Batch(placeholder("output", (2, *network.output_shape)), target)
    objective.sums(trial)
    objective.rows(trial)
    return objective


def resolve(experiment: Experiment, objective: Objective) -> Experiment:
    """The experiment with the loss and metrics that it left to the data written out."""
    return experiment.model_copy(update={"loss": objective.losses, "metrics": objective.metrics})


def _default_loss(description: DataDescription, network: Network) -> Loss:
    if description.task == "regression":
        return MeanSquaredError()
    lone_score = description.outputs == 2 and network.output_shape[-1:] == (1,)
    return BinaryCrossEntropy() if description.task == "multi_label" or lone_score else CrossEntropy()


def _default_metrics(description: DataDescription, embeds: bool) -> list[Metric]:
    if description.task == "regression":
        return [Rmse()] if description.target_is_input else [Rmse(), Mae(), R2()]
    if embeds:
        return [RecallAtK()] if description.target_kind == "classes" else []
    if description.positions:
        return [Accuracy(), Iou()]
    return [Accuracy(), F1()] if description.task == "multi_label" else [Accuracy()]


def _describe_targets(losses: Sequence[Loss], description: DataDescription) -> Targets:
    one_vs_rest = any(isinstance(loss, BinaryCrossEntropy) for loss in losses)
    targets = Targets(description.target_kind, description.classes, one_vs_rest=one_vs_rest)
    ignoring = [(loss, loss.ignore) for loss in losses if isinstance(loss, ScoreLoss) and loss.ignore]
    if not ignoring and description.ignored is None:
        return targets
    ignored = description.ignored or ignoring[0][1]
    for loss, name in ignoring:
        if targets.kind != "classes":
            raise loss.error(f"{KIND_NAMES[targets.kind]} have no class to ignore. Remove it.", "ignore")
        if name not in targets.classes:
            advice = suggest(name, targets.classes[:30], "classes")
            raise loss.error(f"the data has no class '{name}'. {advice}", "ignore")
        if name != ignored:
            other = "the source" if description.ignored else "another loss"
            raise loss.error(f"{other} ignores '{ignored}', and all share one class.", "ignore")
        if len(targets.classes) < 3:
            raise loss.error(f"without '{name}' only one class is left. Remove it.", "ignore")
    others = tuple(each for each in targets.classes if each != ignored)
    return replace(targets, classes=others, ignored=targets.classes.index(ignored))


def _with_units(
    targets: Targets, description: DataDescription, network: Network, losses: Sequence[Loss]
) -> Targets:
    assert description.statistics is not None
    squashing = next((loss for loss in losses if loss.takes_logits), None)
    try:
        units = choose_units(description, (0, 1) if squashing else output_range(_symbolic_output(network)))
    except ValueError as failure:
        if squashing:
            raise squashing.error(f"it {failure} Use mse.") from None
        raise at_last_layer(network, f"the model {failure} Remove its last activation.") from None
    return replace(targets, units=units, mean=description.statistics.mean)
