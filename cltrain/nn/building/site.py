"""Where in a model an entry stands, and what it inherits there."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cltrain.engine import Tensor
from cltrain.nn.building.names import Names
from cltrain.spec.expressions import UNKNOWN
from cltrain.spec.problems import Place
from cltrain.spec.values import Map, as_map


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

    def with_channels(self, x: Tensor | None) -> Site:
        width = UNKNOWN if x is None else x.shape[-1]
        return self.but(variables=as_map(self.variables).put("channels", width, None))

    def inside(self, option: str) -> Site:
        return self.but(path=f"{self.path}.{option}", depth=self.depth + 1, address=(*self.address, option))
