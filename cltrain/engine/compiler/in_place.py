"""Lets a result overwrite an operand that nothing reads afterwards, where that lowers the peak of memory.

The kernel then has one buffer for both, as it has for an array of the state.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from cltrain.engine.compiler.access import loads_of, may_overwrite
from cltrain.engine.compiler.memory import Stage, held_bytes, is_temporary, lives_of
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.kernel import Body, Buffer, Kernel

# Such a kernel is one more to compile, and its loads cannot pass its stores.
LEAST_SAVING_BYTES = 2**26


def _pairs(kernel: Kernel, spent: set[Buffer]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each result that could take the place of a spent operand, with that operand."""
    if kernel.family not in ("map", "contraction"):
        return
    stored = set(kernel.reads)
    for result in (x for x in kernel.writes if is_temporary(kernel.buffer_of(x))):
        for x in loads_of(result, stored):
            is_alike = x.size == result.size == kernel.domain[0] and x.dtype == result.dtype
            if x in spent and is_alike and may_overwrite(kernel.roots, x, kernel.domain, stored):
                yield result, x


def overwriting(
    launches: Sequence[Sequence[Kernel]], stages: list[Stage], generate: Callable[[Kernel], Body]
) -> list[Stage]:
    """`stages` has the body of each kernel of `launches`."""
    touched = [[x for body in stage for x in body.parameters] for stage in stages]
    lives, found = lives_of(touched), list[dict[Kernel, tuple[Tensor, Tensor]]]()
    for time, (kernels, buffers) in enumerate(zip(launches, touched, strict=True)):
        uses = Counter(filter(is_temporary, buffers))
        spent: set[Buffer] = {x for x, count in uses.items() if count == 1 and lives[x][-1] == time}
        found.append({kernel: pair for kernel in kernels if (pair := next(_pairs(kernel, spent), None))})
    held = held_bytes(lives)
    savings = [sum(x.nbytes for x, _ in pairs.values()) for pairs in found]
    least = max((now - saved for now, saved in zip(held, savings, strict=False)), default=0)
    if max(held, default=0) - least < LEAST_SAVING_BYTES:
        return stages

    homes: dict[Buffer, Buffer] = {}
    changed = [list(stage) for stage in stages]
    for kernels, stage, pairs, now in zip(launches, changed, found, held, strict=False):
        for number, kernel in enumerate(kernels):
            if now > least and kernel in pairs:
                result, operand = pairs[kernel]
                homes[result] = homes.get(operand, operand)
                stage[number] = generate(replace(kernel, overwrites={result: operand}))
    return [[body.renamed(homes) for body in stage] for stage in changed]
