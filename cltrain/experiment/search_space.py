"""A config with its `sweep` section: what may vary, and the experiment for each set of values."""

import itertools
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cltrain.errors import InputError
from cltrain.experiment.config import Experiment, Overrides, apply_override, read_config, validate_config
from cltrain.experiment.sweep_section import Range, SweepSection
from cltrain.spec.overrides import Override
from cltrain.spec.problems import ConfigError, Problem
from cltrain.spec.values import Map, plain

_FIXED = {
    "name": "it names the study",
    "device": "each worker has its own",
    "extends": "only a config file can extend another",
    "sweep": "it describes the search",
    "train.monitor": "all trials are ranked by one figure",
}
_FRACTION = 1 / math.pi
"""A fraction that no arithmetic in a block can turn into a whole number."""


@dataclass(frozen=True)
class Parameter:
    path: str
    values: list[Any] | Range
    setting: Override
    """The override that sets it, without a value."""
    whole: bool = False
    """Whether a range holds only whole numbers."""

    @property
    def extremes(self) -> list[Any]:
        return [self.values.min, self.values.max] if isinstance(self.values, Range) else self.values

    @property
    def count(self) -> float:
        if isinstance(self.values, Range):
            return self.values.max - self.values.min + 1 if self.whole else math.inf
        return len(self.values)

    def contains(self, other: "Parameter") -> bool:
        """Whether it is a parent of the other, as `optimizer` is of `optimizer.lr`."""
        return other.path.startswith(f"{self.path}.")

    def problem(self, message: str) -> Problem:
        return Problem(message, self.setting.place, f"sweep.parameters.{self.path}")


class SearchSpace:
    """The config is read once, so that editing its file does not reach a running sweep."""

    def __init__(self, config: Map, section: SweepSection):
        self._config, self.section = config.without("sweep"), section
        self.base = validate_config(self._config)
        self.parameters = [_parameter(section, path) for path in section.parameters]
        problems = [problem for each in self.parameters for problem in self._problems_of(each)]
        if problems := problems or self._overwritten():
            raise ConfigError(*problems)

    @property
    def combinations(self) -> float:
        return math.prod(each.count for each in self.parameters)

    def varies(self, *sections: str) -> bool:
        return any(each.setting.keys[0] in sections for each in self.parameters)

    def experiment(self, values: Mapping[str, Any]) -> Experiment:
        """`values` are by path. A component is chosen before its options are set."""
        config = self._config
        for each in sorted(self.parameters, key=lambda each: len(each.setting.keys)):
            if each.path in values:
                config = apply_override(config, replace(each.setting, value=values[each.path]))
        return validate_config(config)

    def rank_by(self, monitor: str) -> None:
        self._config = apply_override(
            self._config, Override.parse(f"train.monitor={json.dumps(monitor)}", [])
        )
        self.base = validate_config(self._config)

    def find_whole_ranges(self, build: Callable[[Experiment], object]) -> None:
        """`{min: 0, max: 1}` may mean a rate. Whether a block's parameter is a size shows only in `build`."""
        for index, each in enumerate(self.parameters):
            if isinstance(each.values, Range) and all(isinstance(bound, int) for bound in each.extremes):
                fraction = {**self._parent_values(each)[0], each.path: each.values.max - _FRACTION}
                try:
                    build(self.experiment(fraction))
                except ConfigError:
                    self.parameters[index] = replace(each, whole=True)

    def outcomes(self, parameter: Parameter, others: Mapping[str, Any]) -> list[Any]:
        """The config for each of its choices or bounds, or None where that is not valid."""
        return [
            None if self._validate(values) else self.experiment(values).to_config()
            for values in ({**others, parameter.path: value} for value in parameter.extremes)
        ]

    def _overwritten(self) -> list[Problem]:
        """One option has several paths, such as model.0.units and model.dense_1.units."""
        return [
            each.problem(f"{other.path} sets the same option, so these values would not be used. Keep one.")
            for each, other in itertools.permutations(self.parameters, 2)
            if each.setting.keys[0] == other.setting.keys[0]
            and not (each.contains(other) or other.contains(each))
            if self._has_effect(each, {}) and self._has_effect(each, {other.path: other.extremes[0]}) is False
        ]

    def _has_effect(self, parameter: Parameter, others: Mapping[str, Any]) -> bool | None:
        """Whether its values give different configs, or None if one of them is not valid."""
        found = self.outcomes(parameter, others)
        return None if None in found else any(each != found[0] for each in found)

    def _parent_values(self, parameter: Parameter) -> list[dict[str, Any]]:
        parents = {each.path: each.extremes for each in self.parameters if each.contains(parameter)}
        return [dict(zip(parents, values, strict=True)) for values in itertools.product(*parents.values())]

    def _problems_of(self, parameter: Parameter) -> list[Problem]:
        """The problems of its first invalid value. A value may rely on another, as nesterov on momentum."""
        others = {each.path: each.extremes[-1] for each in self.parameters if not parameter.contains(each)}
        for around, value in itertools.product(self._parent_values(parameter), parameter.extremes):
            values = {**around, parameter.path: value}
            if (problems := self._validate(values)) and self._validate(others | values):
                given = " and ".join(f"{path}={plain(each)}" for path, each in values.items())
                return [parameter.problem(f"with {given}: {replace(each, place=None)}") for each in problems]
        return []

    def _validate(self, values: Mapping[str, Any]) -> Sequence[Problem]:
        try:
            self.experiment(values)
        except ConfigError as failure:
            return failure.problems
        return ()


def _parameter(section: SweepSection, path: str) -> Parameter:
    place, keys = section.line_of(path), Override.keys_of(path)
    assert place
    parameter = Parameter(path, section.parameters[path], Override(keys, None, place))
    if not all(keys):
        raise ConfigError(parameter.problem("expected a path as in an override, such as optimizer.lr."))
    if reason := _FIXED.get(keys[0]) or _FIXED.get(path):
        raise ConfigError(parameter.problem(f"it cannot be searched, since {reason}. Remove it."))
    return parameter


def _read_section(config: Map) -> SweepSection | None:
    if not isinstance(config.get("sweep"), dict):  # Experiment refuses anything else.
        return None
    try:
        return SweepSection.parse(config["sweep"])
    except ConfigError as failure:
        raise ConfigError(
            *(each.under(".sweep", config.places["sweep"]) for each in failure.problems)
        ) from None


def load_search_space(path: Path, overrides: Overrides = ()) -> SearchSpace | None:
    """None if the config has no `sweep`. Raises one ConfigError for the section and all the rest."""
    problems: list[Problem] = []
    config = read_config(path, overrides, problems)
    try:
        section = _read_section(config)
    except ConfigError as failure:
        problems += failure.problems
    validate_config(config, problems)
    return SearchSpace(config, section) if section else None


def load_sweep(config: Path, overrides: Sequence[str]) -> SearchSpace:
    """Requires a `sweep` section, and refuses overrides that every trial would undo."""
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
