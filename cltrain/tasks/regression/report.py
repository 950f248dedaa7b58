"""How far the predictions are from the true values."""

from collections.abc import Sequence

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.tasks import sections as s

_MOST_CHARTED, _MOST_LISTED = 3, 50


def report(columns: Sequence[str], predicted: Array, true: Array, reconstructs: bool) -> list[s.Section]:
    """Both arrays are in the targets' units. `reconstructs` says that the target is the input."""
    errors = predicted - true
    if errors.ndim > 2 or reconstructs:
        return [_by_sample(predicted, true, _rmse(errors.reshape(len(errors), -1), 1), reconstructs)]
    # In deviations of each target, so that the column with the largest units does not decide.
    spread, deviations = _rmse(errors, 0), true.std(0, dtype=np.float64)
    deviations[deviations == 0] = 1
    hardest, examples = np.argsort(-spread / deviations, kind="stable"), []
    for row in s.worst_rows(_rmse(errors / deviations, 1)):
        x = abs(errors[row] / deviations).argmax()
        facts = {"true": s.Marked(true[row, x]), "predicted": s.Marked(predicted[row, x], "bad")}
        examples.append(s.Example(row, {"target": columns[x], **facts} if len(columns) > 1 else facts))
    parts: list[s.Part] = [
        "A residual is the true value minus the predicted one. A good model leaves no pattern in them."
        + f" Of the {len(columns):,} targets, the hardest are shown." * (len(columns) > _MOST_CHARTED)
    ]
    for x in hardest[:_MOST_CHARTED]:
        parts += [
            s.Plot("predicted", f"true {columns[x]}", [s.Series("", true[:, x], predicted[:, x])], slope=1),
            s.Plot(
                "residual", f"predicted {columns[x]}", [s.Series("", predicted[:, x], -errors[:, x])], slope=0
            ),
            s.Histogram(f"residual of {columns[x]}", -errors[:, x]),
        ]
    if len(columns) > 1:
        listed = hardest[:_MOST_LISTED]
        rows = [[columns[x], spread[x], abs(errors[:, x]).mean(), errors[:, x].mean()] for x in listed]
        parts.append(s.Table(["target", "rmse", "mae", "too high on average by"], rows))
    return [s.Section("Residuals", parts), s.Section("Worst mistakes", [s.Examples(examples)])]


def _rmse(errors: Array, axis: int) -> Array:
    return np.sqrt(np.square(errors).mean(axis, dtype=np.float64))


def _by_sample(predicted: Array, true: Array, costs: Array, reconstructs: bool) -> s.Section:
    title, spread = "Reconstructions" if reconstructs else "Residuals", s.Histogram("rmse of a sample", costs)
    if not s.is_picture(true.shape[1:]):
        examples = [s.Example(row, {"rmse": costs[row]}) for row in s.worst_rows(costs)]
        return s.Section(title, [spread, "These are the worst:", s.Examples(examples)])
    parts: list[s.Part] = []
    for heading, rows in s.worst_and_typical(costs).items():
        scale, examples = s.picture_scale(true[rows]), []
        for row in rows:
            pictures = {"true": s.Picture(true[row], scale), "predicted": s.Picture(predicted[row], scale)}
            if reconstructs:
                del pictures["true"]
                pictures["difference"] = s.Picture(abs(predicted[row] - true[row]), (0, scale[1] - scale[0]))
            examples.append(s.Example(row, {"rmse": costs[row]}, pictures))
        parts += [heading, s.Examples(examples)]
    return s.Section(title, [*parts, spread])
