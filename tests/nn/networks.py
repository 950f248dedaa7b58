"""Small networks from YAML, run on the reference."""

import numpy as np

from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.experiment.config import parse_experiment
from cltrain.experiment.factory import build_network


def experiment_of(text):
    return parse_experiment(text + "\ndata: {source: fashion_mnist_sample}", "net.yaml")


def network_of(text, shape=(8, 8, 3), outputs=4):
    return build_network(experiment_of(text), shape, outputs)


def random_weights(network):
    """Unlike initial values, these tell a bias or a statistic that is left out."""
    generator = np.random.default_rng(1)
    return {
        name: (value + generator.uniform(-0.3, 0.3, value.shape)).astype("f4")
        for name, value in network.initial_weights(0).items()
    }


def run(network, weights, x, **options):
    """The output and the updated statistics."""
    held = {name: placeholder(name, value.shape) for name, value in weights.items()}
    output, updates, *_ = network.forward(held, placeholder("x", x.shape), **options)
    values = evaluate({"output": output, **updates}, {"x": x, **weights})
    return values.pop("output"), values


def samples(*shape):
    return np.random.default_rng(2).normal(size=shape).astype("f4")
