"""What can be told of a model before its config is valid or its data is read."""

from collections.abc import Iterable
from typing import Any

from cltrain.nn.blocks import Block
from cltrain.nn.building.resolver import Resolver
from cltrain.nn.building.tracing import Trace
from cltrain.nn.layer import Layer
from cltrain.nn.stock import find_stock
from cltrain.spec.problems import ConfigError, Place, Problem, fold
from cltrain.spec.values import Map, as_map


class Outline:
    def __init__(self, model: Any, blocks: Any, inputs: Iterable[str] | None = None):
        """`inputs` are the names of the data's inputs, if those are known."""
        written = blocks if isinstance(blocks, dict) else {}
        self._blocks = {name: _block_or_none(block) for name, block in written.items()}
        resolver = Resolver(self._blocks, (), Trace())
        names = None if inputs is None else dict.fromkeys(inputs)
        self.problems: tuple[Problem, ...] = ()
        try:
            resolver.resolve(model if isinstance(model, list) else [], names)
        except ConfigError as failure:
            self.problems = failure.problems
        self.addresses, self.gave_up, self.stock = resolver.addresses, resolver.gave_up, resolver.stock
        self.backbones, self.files, self.heads = resolver.backbones, resolver.files, list(resolver.heads)

    def spell_out(self, name: str, argument: Any, place: Place | None) -> Map:
        """What follows the name of a layer or block, as a map of options."""
        for known, block in self._blocks.items():
            if fold(known) == fold(name) and block:
                return block.spell_out(argument, place)
        layer = Layer.find(name)
        if layer:
            return layer.spell_out(argument, place)
        if stock := find_stock(name):
            return stock.block.spell_out(argument, place)
        return as_map(argument if isinstance(argument, dict) else {})


def _block_or_none(written: Any) -> Block | None:
    """The block's own mistakes are reported when the config is validated."""
    try:
        return Block.parse(written)
    except ConfigError:
        return None
