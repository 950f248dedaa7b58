"""Data sets from a `data` section alone, and the arrays of those with one input and one target."""

import json

from cltrain.experiment.config import parse_experiment
from cltrain.experiment.dataset import load_dataset


def load_data(section, seed=0):
    config = {"seed": seed, "data": section, "model": [{"dense": "$outputs"}]}
    return load_dataset(parse_experiment(json.dumps(config)))


def only(named):
    [value] = named.values()
    return value
