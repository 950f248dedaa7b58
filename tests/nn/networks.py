"""Small networks from YAML, run on the reference."""

import numpy as np

from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.experiment.config import parse_experiment
from cltrain.nn.building.tracing import Mode
from cltrain.nn.building.tree import Input
from cltrain.nn.network import Network


def experiment_of(text):
    return parse_experiment(text + "\ndata: {source: fashion_mnist_sample}", "net.yaml")


def build_network(experiment, shape, outputs, **about):
    return Network(
        experiment.model, experiment.blocks, {"input": Input(tuple(shape), **about)}, {"output": outputs}
    )


def network_of(text, shape=(8, 8, 3), outputs=4, **about):
    return build_network(experiment_of(text), shape, outputs, **about)


def random_weights(network):
    """Unlike initial values, these tell a bias or a statistic that is left out."""
    generator = np.random.default_rng(1)
    return {
        name: (value + generator.uniform(-0.3, 0.3, value.shape)).astype("f4")
        for name, value in network.initial_weights(0).items()
    }


def forward(network, weights, x, **mode):
    """The only output and the updated statistics, as tensors."""
    found = network.forward(weights, dict.fromkeys(network.inputs, x), Mode(**mode))
    [output] = found.outputs.values()
    return output, found.updates


def run(network, weights, x, **options):
    """The output and the updated statistics."""
    held = {name: placeholder(name, value.shape) for name, value in weights.items()}
    output, updates = forward(network, held, placeholder("x", x.shape), **options)
    values = evaluate({"output": output, **updates}, {"x": x, **weights})
    return values.pop("output"), values


def samples(*shape):
    return np.random.default_rng(2).normal(size=shape).astype("f4")
