"""The names of layers and of their outputs."""

from __future__ import annotations

from collections import Counter

from cltrain.engine import Tensor
from cltrain.spec.problems import ConfigError, Problem, suggest


class Names:
    """The names of the model, or of one use of a block. A block also sees the names around it."""

    def __init__(self, prefix: str = "", outer: Names | None = None):
        self.prefix = prefix
        self.outputs: dict[str, Tensor | None] = {}
        self._outer = outer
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

    def visible(self) -> dict[str, Tensor | None]:
        return {**(self._outer.visible() if self._outer else {}), **self.outputs}

    def read(self, name: str) -> Tensor | None:
        visible = self.visible()
        if name not in visible:
            advice = suggest(name, visible, "names")
            raise ConfigError(Problem(f"no earlier output is named '{name}'. {advice}"))
        return visible[name]
