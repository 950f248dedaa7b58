"""Seeded damage to files, and the commands that must survive it."""

import contextlib
import faulthandler
import io
import math
import os
import random

from cltrain.cli import main

SCALE = int(os.environ.get("CLTRAIN_MUTATIONS", "1"))
"""How many times longer than usual a round is."""
STUCK_SECONDS = 120
ODD = [
    *(None, True, 0, -1, 1, 3, 0.5, 1e-60, 1e60, 2**31, 2**64, 10**40, math.nan, math.inf),
    *("", "relu", "unit", "fine", "$outputs", "$nothing", "1/0", "~nobody/x", "a\0b", "a/b", "[red]", "é"),
    *([], [[]], [0, 0], [1, 2, 3], [None], ["relu"], {}, {"name": []}, {"dense": None}, {"a": 1, "b": 2}),
]


def check_each(count, trial):
    """`trial` takes a seeded generator. Every seed that fails is reported, so that kinds of fault show."""
    faults = []
    for seed in range(count * SCALE):
        # No signal interrupts a loop inside a C library, but this thread does.
        faulthandler.dump_traceback_later(STUCK_SECONDS, exit=True, file=2)
        try:
            trial(random.Random(seed))
        except Exception as error:
            faults.append(f"seed {seed}: {type(error).__name__}: {str(error)[:400]}")
        finally:
            faulthandler.cancel_dump_traceback_later()
    assert not faults, "\n".join(faults)


def command(*words, about=""):
    """The exit status and both outputs of a command that worked, or said why not in its own words."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(list(map(str, words)))
    told = err.getvalue()
    assert "Run again with --debug" not in told, f"{about} {told}"
    assert status in (0, 2) or "training stopped" in told, f"{about} {told}"
    return status, out.getvalue(), told


def slots(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from slots(node[key])


def damaged(content, rng):
    """As by a bad disk, a broken copy or a slip in an editor."""
    at = rng.randrange(len(content))
    span = rng.choice([1, 2, 8, 64])
    head, tail = content[:at], content[at + span :]
    flipped = head + bytes([content[at] ^ 1 << rng.randrange(8)]) + content[at + 1 :]
    return rng.choice(
        [
            *[flipped] * 5,
            head,
            head + tail,
            head + bytes(span) + tail,
            head + rng.randbytes(span) + tail,
            content[: at + span] + content[at:],
        ]
    )
