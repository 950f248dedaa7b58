"""Ridge and logistic regression in NumPy, for the baseline of a table."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from cltrain.engine.graph.dtypes import Array

_MOST_STEPS, _REMEMBERED, _TOLERANCE = 60, 10, 1e-5


def ridge(x: Array, y: Array) -> Array:
    """The weights that minimise the squared error plus their own squares. The last column of x is 1."""
    return np.linalg.solve(x.T @ x + np.diag(_penalty(x)), x.T @ y)


def logistic(x: Array, y: Array, link: Literal["sigmoid", "softmax"]) -> Array:
    """The weights that minimise the log loss of the shares y, plus half their own squares."""
    penalty = _penalty(x)[:, None]

    def cost(weights: Array) -> tuple[float, Array]:
        scores = x @ weights
        norms = (
            np.logaddexp(scores, 0) if link == "sigmoid" else np.logaddexp.reduce(scores, 1, keepdims=True)
        )
        value = norms.sum() - (y * scores).sum() + (penalty * weights**2).sum() / 2
        return value, x.T @ (np.exp(scores - norms) - y) + penalty * weights

    inverse = np.linalg.inv(x.T @ x / 4 + np.diag(penalty[:, 0]))  # Of a bound on the curvature.
    return _lbfgs(cost, np.zeros((x.shape[1], y.shape[1])), inverse)


def _penalty(x: Array) -> Array:
    """The intercept is nearly free."""
    return np.append(np.ones(x.shape[1] - 1), 1e-3)


def _lbfgs(cost: Callable[[Array], tuple[float, Array]], point: Array, inverse: Array) -> Array:
    (value, gradient), pairs = cost(point), list[tuple[Array, Array]]()
    for _ in range(_MOST_STEPS):
        direction, factors = -gradient, []
        for step, change in reversed(pairs):
            factors.append(np.vdot(step, direction) / np.vdot(step, change))
            direction = direction - factors[-1] * change
        direction = inverse @ direction
        for step, change in pairs[-1:]:
            direction *= np.vdot(step, change) / np.vdot(change, inverse @ change)
        for (step, change), factor in zip(pairs, reversed(factors), strict=True):
            direction += (factor - np.vdot(change, direction) / np.vdot(step, change)) * step
        if not -float(np.vdot(gradient, direction)) > _TOLERANCE * abs(value):
            break
        while (reached := cost(point + direction))[0] > value:
            direction /= 2
        pairs = [*pairs[1 - _REMEMBERED :], (direction, reached[1] - gradient)]
        point, (value, gradient) = point + direction, reached
    return point
