"""Objectives of one output, without a config or a network."""

from cltrain.data.description import Target
from cltrain.tasks.base import choose_task
from cltrain.tasks.objective import Objective


def objective_of(target, losses=(), metrics=(), **fitted):
    task = choose_task(None, target, losses).model_copy(update={"metrics": tuple(metrics), **fitted})
    return Objective({"output": task})


def classes(count, **facts):
    """Named a, b, c and so on."""
    return Target(classes=tuple("abcdefgh"[:count]), **facts)
