"""Components: sources, features, tasks, transforms, layers, losses, metrics, optimizers and schedulers."""

import re
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Self

from cltrain.spec.options import Options
from cltrain.spec.problems import ConfigError, Place, Problem, closest, describe, fold, suggest
from cltrain.spec.values import Map, as_map, place_of, plain

_registries: dict[str, dict[str, type["Component"]]] = {}
failed_plugins: list[str] = []
"""The packages whose components are missing."""


def all_components() -> list[type["Component"]]:
    return [each for registry in _registries.values() for each in registry.values()]


def split_component(entry: Any, kind: str) -> tuple[str, Any, Place | None]:
    """The name in `name`, `name: first_option` or `name: {options}`, what follows it, and its place."""
    if isinstance(entry, str):
        return entry, None, None
    if not isinstance(entry, dict) or not entry:
        message = f"expected a {kind}, as 'name' or 'name: {{options}}', found {describe(entry)}."
        raise ConfigError(Problem(message))
    name, *others = entry
    if others:
        message = (
            f"expected one {kind}, found '{others[0]}' beside '{name}'. Options go under the name, "
            f"indented further or in braces: '{name}: {{{others[0]}: ...}}'. Each list item has a '-'."
        )
        raise ConfigError(Problem(message, place_of(entry, others[0])))
    return name, entry[name], place_of(entry, name)


class Component(Options):
    """Options with a name. Subclassing the base of a kind registers a component of that kind.

    class Loss(Component, kind="loss")
    class CrossEntropy(Loss)                     # cross_entropy
    class MeanSquaredError(Loss, name="mse")
    class Pairwise(Loss, abstract=True)          # only a base for others

    A field whose type is a kind's base takes `name`, `name: first_option` or `name: {options}`.
    """

    kind: ClassVar[str] = ""
    type_name: ClassVar[str] = ""
    known_as: ClassVar[tuple[str, ...]] = ()
    """Its names in other tools. They are not accepted, but lead to this one in an error."""
    common_options: ClassVar[tuple[str, ...]] = ()
    """The options that all components of the kind have."""

    def __init_subclass__(cls, kind: str = "", name: str = "", abstract: bool = False, **rest: Any):
        super().__init_subclass__(**rest)

    @classmethod
    def __pydantic_init_subclass__(
        cls, kind: str = "", name: str = "", abstract: bool = False, **rest: Any
    ) -> None:
        super().__pydantic_init_subclass__(**rest)
        cls.type_name = ""
        if kind:
            cls.kind, cls.common_options = kind, tuple(cls.option_names())
            _registries[kind] = {}
        elif not abstract:
            cls.type_name = name or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()
            holder = _registries[cls.kind].setdefault(fold(cls.type_name), cls)
            if holder is not cls:
                raise TypeError(f"the {cls.kind} '{cls.type_name}' is already defined in {holder.__module__}")

    @classmethod
    def unregister(cls) -> None:
        del _registries[cls.kind][fold(cls.type_name)]

    @classmethod
    def registered(cls) -> dict[str, type[Self]]:
        """The components that derive from this class, by name."""
        found = {each.type_name: each for each in _registries[cls.kind].values() if issubclass(each, cls)}
        return dict(sorted(found.items()))

    @classmethod
    def find(cls, name: str) -> type[Self] | None:
        found = _registries[cls.kind].get(fold(name))
        return found if found and issubclass(found, cls) else None

    @classmethod
    def unknown(cls, name: str, others: Iterable[str] = ()) -> Problem:
        """The problem of a name that is not registered. `others` are valid names too."""
        known = cls.registered()
        if ":" in name or " " in name:
            word, rest = re.split(r"[: ]+", name, maxsplit=1)
            if cls.find(word):
                return Problem(f"unknown {cls.kind} '{name}'. Did you mean '{word}: {rest}'?")
        meant = [each for each in known if fold(name) in map(fold, vars(known[each]).get("known_as", ()))]
        advice = suggest(meant[0] if meant else name, [*known, *others])
        if failed_plugins:
            advice += f" It may be in a plug-in that failed to load: {', '.join(failed_plugins)}."
        family = cls.kind if Component in cls.__bases__ else cls.__name__.lower()
        return Problem(f"unknown {family} '{name}'. {advice}")

    @classmethod
    def option_names(cls) -> list[str]:
        own = [name for name in super().option_names() if name not in cls.common_options]
        return [*own, *cls.common_options]

    @classmethod
    def spell_out(cls, argument: Any, place: Place | None) -> Map:
        """What follows the name, as a map of options."""
        if argument is None:
            return Map(place)
        if isinstance(argument, dict):
            return as_map(argument)
        if len(cls.option_names()) == len(cls.common_options):
            message = f"it takes no value, found {describe(argument)}. Write just '{cls.type_name}'."
            raise ConfigError(Problem(message, place))
        return Map(place).put(cls.option_names()[0], argument, place)

    def to_config(self) -> Any:
        fields = type(self).model_fields
        options = {
            name: plain(getattr(self, name))
            for name in self.option_names()
            if name not in self.common_options or getattr(self, name) != fields[name].default
        }
        return {self.type_name: options} if options else self.type_name

    def _own_path(self) -> str:
        return f" {self.type_name}"

    @classmethod
    def _from_config(cls, data: Any, handler: Callable[[Any], Self]) -> Self:
        if cls.type_name:
            return super()._from_config(data, handler)
        name, argument, place = split_component(data, cls.kind)
        component = cls.find(name)
        if component is None:
            raise ConfigError(cls._unknown_entry(name).under("", place))
        try:
            return component.parse(component.spell_out(argument, place))
        except ConfigError as failure:
            path = f" {component.type_name}"
            raise ConfigError(*(problem.under(path, place) for problem in failure.problems)) from None

    @classmethod
    def _unknown_entry(cls, name: str) -> Problem:
        owners = [each for each, component in cls.registered().items() if name in component.model_fields]
        if owners and not closest(name, cls.registered()):
            example = f"{owners[0]}: {{{name}: ...}}"
            return Problem(f"'{name}' is an option. Name the {cls.kind} first, as in '{example}'.")
        return cls.unknown(name)
