"""The `sweep` section of a config."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Place, Problem, describe
from cltrain.spec.values import Map, as_map, plain

_FORMS = "a list of choices, such as [32, 64], or a range, such as {min: 1e-4, max: 1e-1, log: true}"


class Range(Options):
    """Numbers between two bounds, which count too."""

    min: int | float
    """The lowest. If both bounds are whole and the option takes no fractions, whole numbers are tried."""
    max: int | float
    """The highest."""
    log: bool = False
    """Whether each power of ten is equally likely, as suits a learning rate."""

    hints: ClassVar[dict[str, str]] = {
        "low": "min",
        "high": "max",
        **dict.fromkeys(("step", "values", "choices"), "For certain values, give a list: [32, 64, 96]."),
        **dict.fromkeys(("scale", "distribution"), "A range is uniform, or with 'log: true' log-uniform."),
    }

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.min >= self.max:
            raise ValueError(f"expected min below max, found {self.min:g} and {self.max:g}.")
        if self.log and self.min <= 0:
            raise ValueError(f"with 'log: true', expected min above 0, found {self.min:g}.")
        return self


class SweepSection(Options):
    """What `cltrain sweep` tries."""

    trials: PositiveInt = 20
    """How many runs in all, over every worker and restart. Pruned and failed ones count."""
    parameters: dict[str, Annotated[list[Any], Field(min_length=1)] | Range]
    """A list of choices or a range for each path, written as in an override: `optimizer.lr`."""
    prune: bool = True
    """Whether a trial ends early once it is behind the median of the finished ones."""

    hints: ClassVar[dict[str, str]] = {
        **dict.fromkeys(("n_trials", "num_trials", "count"), "trials"),
        **dict.fromkeys(("params", "space", "search_space"), "parameters"),
        **dict.fromkeys(("pruner", "pruning"), "prune"),
        **dict.fromkeys(("metric", "monitor", "direction"), "A sweep optimises 'train.monitor'."),
        "storage": "Give it to the command, as --storage URL: configs are saved with every run.",
    }

    @field_validator("parameters", mode="before")
    @classmethod
    def _each_a_list_or_range(cls, written: Any) -> Any:
        if not isinstance(written, dict):
            return written
        parameters, problems = Map(), list[Problem]()
        for path, (values, place) in dict(_flattened(as_map(written))).items():
            try:
                if values is not None:
                    parameters.put(path, _choices_or_range(values), place)
            except ConfigError as failure:
                problems += [problem.under(f".{path}", place) for problem in failure.problems]
        if problems:
            raise ConfigError(*problems)
        if not parameters:
            raise ValueError(f"expected at least one path, such as optimizer.lr, with {_FORMS}.")
        return parameters

    def line_of(self, path: str) -> Place | None:
        return dict(_flattened(as_map(self._written.given["parameters"])))[path][1]


def _flattened(entries: Map, prefix: str = "") -> Iterator[tuple[str, tuple[Any, Place | None]]]:
    """An override such as `sweep.parameters.optimizer.lr=[…]` arrives as one map inside another."""
    for key, value in entries.items():
        if (
            isinstance(value, dict)
            and value
            and all(isinstance(x, dict | list | None) for x in value.values())
        ):
            yield from _flattened(as_map(value), f"{prefix}{key}.")
        else:
            yield prefix + key, (value, entries.places[key])


def _choices_or_range(values: Any) -> list[Any] | Range:
    if isinstance(values, dict):
        return Range.parse(values)
    if not isinstance(values, list) or not values:
        raise ConfigError(Problem(f"expected {_FORMS}, found {describe(values)}."))
    seen = [repr(plain(each)) for each in values]
    if repeated := [each for each, text in zip(values, seen, strict=True) if seen.count(text) > 1]:
        raise ConfigError(Problem(f"{describe(repeated[0])} is listed twice. Keep one."))
    return values
