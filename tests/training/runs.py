"""Ways to stop runs and to compare them."""

import signal
from contextlib import closing

import numpy as np

from cltrain.checkpoint.format import read_checkpoint
from cltrain.training.listener import Listener
from cltrain.training.loop import Training
from cltrain.training.run_folder import create_run
from tests.tiny import prepare_step


class InterruptAt(Listener):
    """Needs POLL_SECONDS at 0."""

    def __init__(self, step, number=signal.SIGINT):
        self.step, self.number = step, number

    def progressed(self, run, metrics):
        if run.steps == self.step:
            signal.raise_signal(self.number)


def compiled(step, listener=None, debug=False):
    training = Training(step, (), listener or Listener(), debug)
    training.compile()
    return training


def run_into(folder, training):
    with closing(create_run("run", folder)) as lock:
        return training.run(lock, 0)


def fit_meddling(experiment, folder, listener, debug=False):
    """Gives the listener the loop itself as `training`, which the product's listeners never see."""
    listener.training = compiled(prepare_step(experiment), listener, debug)
    return run_into(folder, listener.training)


def arrays(path):
    checkpoint = read_checkpoint(path)
    return {**checkpoint.weights, **checkpoint.training.arrays}


def contents(run):
    return {file.name: file.read_bytes() for file in run.iterdir()}


def assert_same_run(run, unbroken):
    assert (run / "metrics.csv").read_text() == (unbroken / "metrics.csv").read_text()
    # Only a run with a Reporter has a page.
    assert contents(run).keys() - {"report.html"} == contents(unbroken).keys() - {"report.html"}
    for name in ("best.h5", "last.h5"):
        found, expected = (arrays(each / name) for each in (run, unbroken))
        assert found.keys() == expected.keys()
        for key in expected:
            assert np.asarray(found[key]).tobytes() == np.asarray(expected[key]).tobytes(), f"{name}: {key}"
        records = [read_checkpoint(each / name).training.record for each in (run, unbroken)]
        assert len({(each.best_epoch, each.best_score, str(each.history)) for each in records}) == 1
