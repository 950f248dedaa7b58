"""Trades time for memory: drops activations after the forward pass, and runs their kernels again later.

The launches before the peak of memory are cut into segments. What one segment hands to the next is kept,
and the rest is made again from that when it is next needed. The code is the same, and so are the bits.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from cltrain.engine.compiler.memory import Stage, held_bytes, is_temporary
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.kernel import Body, Buffer

SEGMENT_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32)
# Statistics and the like are not worth a launch.
SMALLEST_SHARE = 0.01


def _buffers(body: Body, written: bool) -> list[Buffer]:
    return [buffer for buffer, parameter in body.parameters.items() if parameter.written == written]


class _Timeline:
    def __init__(self, stages: Sequence[Stage]):
        self.stages = stages
        self.maker: dict[Buffer, Body] = {}
        self.overwritten: dict[Buffer, int] = {}
        self.times: dict[Tensor, list[int]] = defaultdict(list)
        """When each temporary is made, and then read."""
        for time, body in ((time, body) for time, stage in enumerate(stages) for body in stage):
            for x in _buffers(body, written=True):
                if isinstance(x, str) or x in self.maker:
                    self.overwritten.setdefault(x, time)
                self.maker[x] = body
            for buffer in filter(is_temporary, body.parameters):
                self.times[buffer].append(time)
        held = held_bytes({x: range(times[0], times[-1] + 1) for x, times in self.times.items()}) or [0]
        self.peak = held.index(max(held))
        self.waiting = [x for x, times in self.times.items() if times[0] <= self.peak < times[-1]]

    def droppable(self, segments: int) -> set[Buffer]:
        """The temporaries that stay within one segment until the peak. The last segment is needed at once."""
        sums = list(itertools.accumulate(x.nbytes for x in self.waiting))
        cuts = (bisect.bisect_left(sums, sums[-1] * n / segments) for n in range(1, segments))
        starts = [self.times[self.waiting[cut]][0] for cut in cuts]
        found: set[Buffer] = set()
        for tensor, times in self.times.items():
            last_use = max((time for time in times if time <= self.peak), default=times[0])
            first, last = bisect.bisect(starts, times[0]), bisect.bisect(starts, last_use)
            large = tensor.nbytes >= SMALLEST_SHARE * sums[-1] / len(sums)
            results = _buffers(self.maker[tensor], written=True)
            repeatable = all(is_temporary(x) and x not in self.overwritten for x in results)
            if first == last < len(starts) and large and repeatable:
                found.add(tensor)
        return found


class _Replay:
    """For each stage, the stages that take its place."""

    def __init__(self, timeline: _Timeline, dropped: set[Buffer]):
        self._timeline, self._dropped = timeline, dropped
        self._again: dict[Buffer, Tensor] = {}
        self.too_late: set[Buffer] = set()
        """Dropped tensors whose kernels would find an operand overwritten."""
        self.stages = [[stage] for stage in timeline.stages[: timeline.peak + 1]]
        for time in range(timeline.peak + 1, len(timeline.stages)):
            stage = timeline.stages[time]
            reruns = [[self._rerun(body, time)] for body in self._missing(stage)]
            self.stages.append([*reruns, [body.renamed(self._again) for body in stage]])

    def _missing(self, stage: Stage) -> list[Body]:
        """The kernels that must run again before the stage, in their first order."""
        timeline, wanted, found = self._timeline, list(stage), dict[int, tuple[int, Body]]()
        while wanted:
            for x in _buffers(wanted.pop(), written=False):
                if x in self._dropped and x not in self._again and id(timeline.maker[x]) not in found:
                    assert isinstance(x, Tensor)
                    wanted.append(timeline.maker[x])
                    found[id(wanted[-1])] = timeline.times[x][0], wanted[-1]
        return [body for _, body in sorted(found.values(), key=lambda entry: entry[0])]

    def _rerun(self, body: Body, time: int) -> Body:
        results = list(filter(is_temporary, _buffers(body, written=True)))
        if any(self._timeline.overwritten.get(x, time) < time for x in _buffers(body, written=False)):
            self.too_late.update(results)
        fresh: dict[Buffer, Tensor] = {x: Tensor("recomputed", [], x.shape, x.dtype) for x in results}
        self._again |= {x: copy for x, copy in fresh.items() if x in self._dropped}
        return body.renamed(self._again | fresh)


def recomputing(stages: Sequence[Stage]) -> Iterator[list[list[Stage]]]:
    """Ways to run the stages with more and more segments. Each lists what takes each stage's place."""
    timeline = _Timeline(stages)
    for segments in (n for n in SEGMENT_COUNTS if n <= len(timeline.waiting)):
        dropped = timeline.droppable(segments)
        while (replay := _Replay(timeline, dropped)).too_late:
            dropped -= replay.too_late
        yield replay.stages
