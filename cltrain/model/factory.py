"""From an experiment, and what is known of its data, to a network and an objective."""

from collections.abc import Sequence

from cltrain.engine.graph.dtypes import Shape
from cltrain.model.experiment import Experiment
from cltrain.nn import Loss, Metric
from cltrain.nn.layer import show_shape
from cltrain.nn.losses import CrossEntropy
from cltrain.nn.metrics import Accuracy
from cltrain.nn.network import Network
from cltrain.nn.objective import Objective
from cltrain.spec.problems import ConfigError, Problem

_DEFAULTS: dict[str, tuple[type[Loss], type[Metric]]] = {"classification": (CrossEntropy, Accuracy)}


def build_network(experiment: Experiment, input_shape: Shape, outputs: int) -> Network:
    """Raises a ConfigError at the line of the layer that does not fit its input."""
    return Network(experiment.model, experiment.blocks, input_shape, outputs)


def build_objective(experiment: Experiment, network: Network, task: str, classes: Sequence[str]) -> Objective:
    """Raises a ConfigError at the line of the last layer if its output does not fit the targets."""
    if network.output_shape != (len(classes),):
        advice = "End the model with 'dense: $outputs'"
        if len(network.output_shape) > 1:
            advice += ", after 'flatten' or 'global_avg_pool'"
        message = (
            f"expected the model's output to be (batch, {len(classes)}), a score for each class, "
            f"found {show_shape((1, *network.output_shape))}. {advice}."
        )
        raise ConfigError(Problem(message, network.layers[-1].place, network.layers[-1].path))
    if not any(weight.trainable for weight in network.weights.values()):
        raise experiment.error("no layer has weights to train. Add one, or unfreeze one.", "model")
    loss, metric = _DEFAULTS[task]
    metrics = [metric()] if experiment.metrics is None else experiment.metrics
    return Objective(experiment.loss or [loss()], metrics, network.ends_in)


def resolve(experiment: Experiment, objective: Objective) -> Experiment:
    """The experiment with the loss and metrics that it left to the data written out."""
    return experiment.model_copy(update={"loss": objective.losses, "metrics": objective.metrics})
