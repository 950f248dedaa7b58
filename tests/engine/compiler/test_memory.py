import itertools
import random

from cltrain.engine.compiler.memory import plan_memory
from cltrain.engine.graph.tensor import Tensor
from cltrain.engine.kernels.target import Target


def temporary(size):
    return Tensor("copy", [], (size,), "uint8")


def test_tensors_that_live_together_never_overlap():
    for seed in range(30):
        draw, target = random.Random(seed), Target("gpu", max_buffer_bytes=5000, alignment=128)
        lives = {temporary(draw.randint(1, 5000)): sorted(draw.choices(range(20), k=2)) for _ in range(40)}
        plan = plan_memory([[x for x, life in lives.items() if time in life] for time in range(20)], target)
        assert max(plan.arenas) <= 5000
        for x, (arena, offset) in plan.places.items():
            assert offset % 128 == 0 and offset + x.nbytes <= plan.arenas[arena]
        for x, y in itertools.permutations(lives, 2):
            (x_arena, x_offset), (y_arena, y_offset) = plan.places[x], plan.places[y]
            if x_arena == y_arena and x_offset <= y_offset < x_offset + x.nbytes:
                assert lives[x][1] < lives[y][0] or lives[y][1] < lives[x][0]


def test_no_arena_has_more_words_than_an_int32_counts():
    plan = plan_memory([[temporary(2**30) for _ in range(11)]], Target("gpu", max_buffer_bytes=2**35))
    assert plan.arenas == [2**32, 2**32, 3 * 2**30]


def test_a_chain_needs_room_for_two():
    chain = [temporary(1024) for _ in range(10)]
    assert plan_memory(list(itertools.pairwise(chain)), Target("cpu")).arenas == [2048]
