"""A loop along the steps of sequences, whose body is one matrix product and an elementwise *cell*.

All values of a step are *parts* of the shape (batch, units). The states start at zero. Each step multiplies
the leading states, side by side, by a kernel, and the cell makes the next states from the parts of that
product, the states and the step's parts of the sequences. The gradient is such a loop too, run backwards.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cltrain.engine.graph.composites import composite
from cltrain.engine.graph.dtypes import DType, Shape
from cltrain.engine.graph.primitives import ELEMENTWISE, MARKERS
from cltrain.engine.graph.tensor import Tensor, full, placeholder
from cltrain.engine.graph.traversal import topological
from cltrain.errors import ShapeError

Parts = Sequence[Tensor]
Body = Callable[[Parts, Parts, Sequence[Parts]], Sequence[Parts]]
"""(product, states, each sequence's parts) -> the next states, and then any further outputs."""
Differentiate = Callable[[Tensor, Parts], Parts]


class Cell(NamedTuple):
    """A traced body as plain values, so that equal cells compare, hash and print alike."""

    nodes: tuple[tuple[str, tuple[int, ...], DType, tuple[tuple[str, Any], ...]], ...]
    """The operation, inputs, type and attributes of each. Values are numbered on from the arguments."""
    results: tuple[tuple[int, ...], ...]

    def __call__(self, arguments: Parts, shape: Shape, markers: bool = True) -> list[list[Tensor]]:
        """The results, for the parts of the product, the states and the sequences in one list."""
        values = list(arguments)
        for op, inputs, dtype, attrs in self.nodes:
            node = Tensor(op, [values[each] for each in inputs], shape, dtype, **dict(attrs))
            values.append(node.inputs[0] if op in MARKERS and not markers else node)
        return [[values[each] for each in result] for result in self.results]


class Loop(NamedTuple):
    """What a `scan` node does. Its inputs are the kernel and the sequences, and its `extra_output` nodes are
    runs of the parts that it can store: for each step the product, the states before it, and the results."""

    cell: Cell
    units: int
    multiplied: int
    """How many of the states."""
    products: int
    reverse: bool

    @property
    def states(self) -> int:
        return len(self.cell.results[0])

    def first_of(self, result: int) -> int:
        return self.products + self.states + sum(map(len, self.cell.results[:result]))


def _traced(body: Body, products: int, states: int, sequences: Parts, units: int) -> Cell:
    def parts(count: int, dtype: DType = "float32") -> list[Tensor]:
        return [placeholder("part", (), dtype) for _ in range(count)]

    groups = [parts(products), parts(states), *(parts(x.shape[2] // units, x.dtype) for x in sequences)]
    results, arguments = body(groups[0], groups[1], groups[2:]), [x for group in groups for x in group]
    own = [x for x in topological(x for result in results for x in result) if x not in arguments]
    if any(x.shape or x.op not in ELEMENTWISE | MARKERS | {"full"} for x in own) or len(results[0]) != states:
        raise ShapeError("the cell of a scan must compute each next state elementwise from its arguments")
    number = {x: place for place, x in enumerate([*arguments, *own])}
    nodes = ((x.op, tuple(map(number.__getitem__, x.inputs)), x.dtype, tuple(x.attrs.items())) for x in own)
    return Cell(tuple(nodes), tuple(tuple(map(number.__getitem__, result)) for result in results))


def _loop(body: Body, kernel: Tensor, sequences: Parts, units: int, states: int, reverse: bool) -> Tensor:
    multiplied, products = (n // units for n in kernel.shape)
    loop = Loop(_traced(body, products, states, sequences, units), units, multiplied, products, reverse)
    shape = (*sequences[0].shape[:2], loop.first_of(len(loop.cell.results)) * units)
    return Tensor("scan", [kernel.astype("float32"), *sequences], shape, "float32", loop=loop)


def _stored(node: Tensor, first: int, count: int) -> Tensor:
    shape = (*node.shape[:2], count * node.attrs["loop"].units)
    return Tensor("extra_output", [node], shape, "float32", of=first)


def scan(body: Body, kernel: Tensor, sequences: Parts, states: int = 1, reverse: bool = False) -> Tensor:
    """The first state after each step, as (batch, steps, units). Only that state is multiplied.

    The kernel is (units, parts * units), and each sequence (batch, steps, parts * units). With `reverse` the
    loop starts at the last step. The body is traced once, however many steps there are.
    """
    units, sizes = kernel.shape[0], sequences[0].shape[:2]
    if (
        kernel.ndim != 2
        or any(x.shape[-1] % units for x in (kernel, *sequences))
        or any(x.shape[:-1] != sizes for x in sequences)
    ):
        found = ", ".join(str(x.shape) for x in sequences)
        raise ShapeError(f"cannot scan the sequences {found} with a kernel of the shape {kernel.shape}")
    node = _loop(body, kernel, sequences, units, states, reverse)
    loop: Loop = node.attrs["loop"]
    return composite("scan", _stored(node, loop.first_of(0), 1), node.inputs, loop=loop)


def scan_gradients(
    grad: Differentiate, g: Tensor, out: Tensor, kernel: Tensor, *sequences: Tensor
) -> list[Tensor | None]:
    """Each step computes its cell again from the stored product and states, and takes its gradient.

    The states of this loop are the gradients of the product and of the forward loop's states.
    """
    forward = out.inputs[0].inputs[0]
    loop: Loop = forward.attrs["loop"]
    floats = [place for place, x in enumerate(sequences) if x.dtype == "float32"]

    def body(product: Parts, states: Parts, steps: Sequence[Parts]) -> list[Parts]:
        [by_output], products, first, *rest = steps
        before, given = [*first, *(rest[0] if loop.states > 1 else ())], rest[loop.states > 1 :]
        seeds = [states[loop.products] + product[0] + by_output, *states[loop.products + 1 :]]
        after = loop.cell([*products, *before, *(x for parts in given for x in parts)], ())[0]
        total = sum((x * seed for x, seed in zip(after, seeds, strict=True)), full((), 0))
        groups = [[*products, *before], *(given[place] for place in floats)]
        found = iter(grad(total, [x for group in groups for x in group]))
        return [[next(found) for _ in group] for group in groups]

    before = _stored(forward, loop.products, 1)
    saved = [_stored(forward, 0, loop.products), before]
    saved += [_stored(forward, loop.products + 1, loop.states - 1)] if loop.states > 1 else []
    node = _loop(
        body, kernel.mT, [g, *saved, *sequences], loop.units, loop.products + loop.states, not loop.reverse
    )
    back: Loop = node.attrs["loop"]
    by_product = _stored(node, back.first_of(0), loop.products)
    gradients: list[Tensor | None] = [None] * len(sequences)
    for result, place in enumerate(floats, 1):
        parts = back.cell.results[result]
        is_added = parts == back.cell.results[0][: loop.products]  # Then it need not be stored twice.
        gradients[place] = by_product if is_added else _stored(node, back.first_of(result), len(parts))
    return [before.reshape(-1, loop.units).mT @ by_product.reshape(-1, kernel.shape[1]), *gradients]
