"""The values of the next trial: Optuna's suggestion, unless a trial has had them."""

import itertools
import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from cltrain.experiment.search_space import Parameter, SearchSpace
from cltrain.experiment.sweep_section import Range
from cltrain.spec.values import plain

RANDOM_TRIALS = 8
"""How many trials must end before their scores guide the search."""
_TPE_DRAWS = 3


def _label(choice: Any) -> str:
    """A choice may be a map or a list, which Optuna cannot store."""
    return json.dumps(plain(choice), ensure_ascii=False)


def _distribution(parameter: Parameter) -> BaseDistribution:
    values = parameter.values
    if not isinstance(values, Range):
        return CategoricalDistribution(list(map(_label, values)))
    if parameter.whole:
        return IntDistribution(int(values.min), int(values.max), values.log)
    return FloatDistribution(values.min, values.max, values.log)


def values_of(space: SearchSpace, stored: Mapping[str, Any]) -> dict[str, Any]:
    """From what Optuna stores to what the config takes."""
    return {
        each.path: stored[each.path]
        if isinstance(each.values, Range)
        else next(choice for choice in each.values if _label(choice) == stored[each.path])
        for each in space.parameters
    }


def propose(space: SearchSpace, trials: Sequence[FrozenTrial], direction: StudyDirection) -> FrozenTrial:
    """A waiting trial. The space must have values that none of the `trials` has."""
    distributions = {each.path: _distribution(each) for each in space.parameters}
    seed = zlib.crc32(f"{space.base.seed}/{len(trials)}".encode())
    # A stored trial's values cannot be changed, so they are drawn in copies of the study.
    sampler = TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS, constant_liar=True)
    guided = optuna.create_study(direction=direction, sampler=sampler)
    guided.add_trials(map(_failed_as_pruned, trials))
    random = optuna.create_study(sampler=RandomSampler(seed))
    studies = itertools.chain([guided] * _TPE_DRAWS, itertools.repeat(random))
    tried = [trial.params for trial in trials]
    new = next(values for study in studies if (values := study.ask(distributions).params) not in tried)
    return optuna.create_trial(state=TrialState.WAITING, params=new, distributions=distributions)


def _failed_as_pruned(trial: FrozenTrial) -> FrozenTrial:
    """The sampler passes over failed trials, and so would keep returning to rates that diverge."""
    if trial.state != TrialState.FAIL:
        return trial
    return optuna.create_trial(
        state=TrialState.PRUNED, params=trial.params, distributions=trial.distributions
    )
