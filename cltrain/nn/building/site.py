"""Where in a model an entry stands, the names that it sees there, and how large the model may grow."""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from cltrain.engine import Tensor
from cltrain.nn.layer import show_shape
from cltrain.spec import reader
from cltrain.spec.expressions import UNKNOWN
from cltrain.spec.problems import ConfigError, Place, Problem, suggest
from cltrain.spec.values import Map, as_map, extent

# So that a short config cannot take all memory or time.
MOST_LAYERS = 10_000
MOST_OPTION_VALUES = 200_000
"""In the options of all layers together, with blocks, `repeat` and variables written out."""
MOST_WEIGHTS = 2**32
MOST_IN_ARRAY = 2**31 - 1
DEEPEST = 32


def mistake(message: str) -> ConfigError:
    """The walk adds the place."""
    return ConfigError(Problem(message))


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
        self.outputs: ChainMap[str, Value | None] = outer.outputs.new_child() if outer else ChainMap()
        self.owners: ChainMap[str, Owner] = outer.owners.new_child() if outer else ChainMap()
        self.is_open: bool = bool(outer and outer.is_open)
        """Whether any unknown name may be one of the data's inputs."""
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def claim(self, name: str) -> str:
        if name in self._taken:
            raise mistake(f"an earlier layer is already named '{name}'. Choose another name.")
        self._taken.add(name)
        return name

    def number(self, kind: str) -> str:
        """The next free name of the form `conv2d_1`."""
        while True:
            self._counts[kind] += 1
            if (name := f"{kind}_{self._counts[kind]}") not in self._taken:
                return self.claim(name)

    def read(self, name: str) -> Value | None:
        # What a layer publishes is known only once it has been built.
        if name not in self.outputs and not self.is_open and self.outputs.get(name.partition(".")[0], True):
            raise mistake(f"no earlier output is named '{name}'. {suggest(name, self.outputs, 'names')}")
        return self.outputs.get(name)

    def owner(self, name: str, kind: str) -> Owner:
        if name not in self.owners:
            raise mistake(
                f"no earlier layer or block is named '{name}'. {suggest(name, self.owners, 'names')}"
            )
        if self.owners[name].kind != kind:
            raise mistake(f"expected the name of a {kind}, but '{name}' is a {self.owners[name].kind}.")
        return self.owners[name]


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
    is_published: bool = False
    frozen: tuple[str, ...] = ()
    """The full names of layers that never train."""
    lora: int | None = None

    def but(self, **changes: Any) -> Site:
        """As `dataclasses.replace`, which would take a third of a walk's time."""
        site = object.__new__(Site)
        vars(site).update(vars(self), **changes)
        return site

    def limit(self, message: str) -> LimitReached:
        return LimitReached(Problem(message, self.place, self.path))

    def with_channels(self, x: Value | None) -> Site:
        width = UNKNOWN if x is None else x.tensor.shape[-1]
        return self.but(variables=as_map(self.variables).put("channels", width, None))

    def inside(self, option: str) -> Site:
        return self.but(path=f"{self.path}.{option}", depth=self.depth + 1, address=(*self.address, option))


class LimitReached(Exception):
    """Ends the walk at a limit. Its arguments are the problems to add."""


class Budget:
    """Counts what a walk has met so far."""

    _layers = _option_values = _weights = 0

    def add_layer(self, repeats_left: int, site: Site) -> None:
        self._layers += 1
        if self._layers + repeats_left > MOST_LAYERS:
            raise site.limit(f"the model has over {MOST_LAYERS:,} layers. Lower 'repeat'.")

    def add_entry(self, site: Site) -> None:
        self._add_values(1, site)
        if site.depth > DEEPEST:
            raise mistake(f"layers are nested more than {DEEPEST} deep.")

    def add_option(self, value: Any, site: Site) -> None:
        size, height = extent(value, MOST_OPTION_VALUES)
        self._add_values(size, site)
        if height > reader.DEEPEST:
            raise site.limit(f"values are nested more than {reader.DEEPEST} deep.")

    def _add_values(self, count: int, site: Site) -> None:
        self._option_values += count
        if self._option_values > MOST_OPTION_VALUES:
            message = f"written out, the layers have over {MOST_OPTION_VALUES:,} values in their options."
            raise site.limit(f"{message} Check 'repeat', and the params that blocks pass on.")

    def add_sizes(self, weights: int, y: Tensor, site: Site) -> None:
        self._weights += weights
        if weights > MOST_IN_ARRAY:
            found = f"it has {weights:,} weights, and a layer may have {MOST_IN_ARRAY:,}"
        elif self._weights > MOST_WEIGHTS:
            found = f"with it the model has over {MOST_WEIGHTS:,} weights, which is the limit"
        elif math.prod(y.shape[1:]) > MOST_IN_ARRAY:
            found = f"its output, {show_shape(y.shape)}, has over {MOST_IN_ARRAY:,} values for each sample"
        else:
            return
        raise site.limit(f"{found}. Make it, or its input, smaller.")
