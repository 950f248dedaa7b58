import os
import time

import pytest

from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.opencl.trials import build_trial
from cltrain.engine.opencl.tuner import _shortlist, problems_of, tune

GRAPH = {"y": placeholder("x", (200, 320)) @ placeholder("w", (72, 320)).mT}


def misbehaving(device, trial):
    """The first three candidates crash, hang and lie. The fifth is the fastest of the rest."""
    number = _shortlist(problems_of(device, GRAPH)[0], 6).index(trial.schedule)
    if number == 0:
        os._exit(139)
    measure = build_trial(device, trial)
    if number == 1:
        return lambda: time.sleep(600)
    return lambda: (1e-9, "wrong") if number == 2 else (1.0 + (number != 4), measure()[1])


@pytest.mark.slow
def test_crashed_hung_and_wrong_candidates_are_passed_over(device):
    problems = problems_of(device, GRAPH)
    (finding,) = tune(device, problems, candidates=6, timeout=12, build=misbehaving)
    assert (finding.tried, finding.failed, finding.default_seconds) == (6, 3, None)
    assert finding.winner == _shortlist(problems[0], 6)[4]
    assert finding.seconds == pytest.approx(1.0, abs=1e-3)
