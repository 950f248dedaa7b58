"""Reads a sweep's config, and refuses overrides that every trial would undo."""

from collections.abc import Sequence
from pathlib import Path

from cltrain.errors import InputError
from cltrain.experiment.search_space import Parameter, SearchSpace, load_search_space
from cltrain.spec.overrides import Override
from cltrain.spec.problems import ConfigError


def load_sweep(config: Path, overrides: Sequence[str]) -> SearchSpace:
    space = load_search_space(config, overrides)
    if space is None:
        raise InputError(
            f"{config}: expected a 'sweep' section, found none. Add one, such as:\n"
            "sweep:\n  trials: 20\n  parameters:\n    optimizer.lr: {min: 1e-4, max: 1e-1, log: true}"
        )
    for index, text in enumerate(overrides):
        given = Override.parse(text, [])
        for each in space.parameters:
            others = [*overrides[:index], *overrides[index + 1 :]]
            if given.keys == each.setting.keys or _undoes(each, given, space, config, others):
                advice = f"To fix it, add sweep.parameters.{each.path}=null."
                raise InputError(f"{given.place}: the sweep sets {each.path} in every trial. {advice}")
    return space


def _undoes(
    parameter: Parameter, given: Override, space: SearchSpace, config: Path, others: list[str]
) -> bool:
    """Whether the override, by another path to the option, changes the config but no trial."""
    if given.keys[0] != parameter.setting.keys[0]:
        return False
    try:
        without = load_search_space(config, others)
    except ConfigError:
        return False
    assert without
    trials = space.outcomes(parameter, {})
    changes = without.base.to_config() != space.base.to_config()
    return changes and None not in trials and without.outcomes(parameter, {}) == trials
