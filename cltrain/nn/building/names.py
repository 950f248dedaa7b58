"""Where in a model an entry stands, and the names that it sees there."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from cltrain.engine import Tensor
from cltrain.spec.expressions import UNKNOWN
from cltrain.spec.problems import ConfigError, Place, Problem, suggest
from cltrain.spec.values import Map, as_map


class Value(NamedTuple):
    key: str
    tensor: Tensor


class Owner(NamedTuple):
    """A layer or a use of a block, as far as others may share its weights."""

    kind: str
    name: str
    from_epoch: float


class Names:
    """The names of the model, or of one use of a block. A block also sees the names around it."""

    def __init__(self, prefix: str = "", owner_prefix: str = "", outer: Names | None = None):
        self.prefix, self.owner_prefix = prefix, owner_prefix
        self.outputs: dict[str, Value | None] = {}
        self.owners: dict[str, Owner] = {}
        self.is_open: bool = bool(outer and outer.is_open)
        """Whether any unknown name may be one of the data's inputs."""
        self._levels: list[Names] = [*(outer._levels if outer else []), self]
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def claim(self, name: str) -> str:
        if name in self._taken:
            raise ConfigError(Problem(f"an earlier layer is already named '{name}'. Choose another name."))
        self._taken.add(name)
        return name

    def number(self, kind: str) -> str:
        """The next free name of the form `conv2d_1`."""
        while True:
            self._counts[kind] += 1
            if (name := f"{kind}_{self._counts[kind]}") not in self._taken:
                return self.claim(name)

    def read(self, name: str) -> Value | None:
        visible = {key: value for level in self._levels for key, value in level.outputs.items()}
        # What a layer publishes is known only once it has been built.
        if name not in visible and not self.is_open and visible.get(name.partition(".")[0], True):
            advice = suggest(name, visible, "names")
            raise ConfigError(Problem(f"no earlier output is named '{name}'. {advice}"))
        return visible.get(name)

    def owner(self, name: str, kind: str) -> Owner:
        visible = {key: value for level in self._levels for key, value in level.owners.items()}
        if name not in visible:
            advice = suggest(name, visible, "names")
            raise ConfigError(Problem(f"no earlier layer or block is named '{name}'. {advice}"))
        if visible[name].kind != kind:
            raise ConfigError(
                Problem(f"expected the name of a {kind}, but '{name}' is a {visible[name].kind}.")
            )
        return visible[name]


@dataclass(frozen=True)
class Site:
    path: str
    place: Place | None
    names: Names
    variables: Map
    from_epoch: float = 1
    depth: int = 0
    blocks: tuple[str, ...] = ()
    address: tuple[str, ...] = ()

    def but(self, **changes: Any) -> Site:
        """As `dataclasses.replace`, which would take a third of a walk's time."""
        site = object.__new__(Site)
        vars(site).update(vars(self), **changes)
        return site

    def with_channels(self, x: Value | None) -> Site:
        width = UNKNOWN if x is None else x.tensor.shape[-1]
        return self.but(variables=as_map(self.variables).put("channels", width, None))

    def inside(self, option: str) -> Site:
        return self.but(path=f"{self.path}.{option}", depth=self.depth + 1, address=(*self.address, option))
