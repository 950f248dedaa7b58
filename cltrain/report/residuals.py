"""How far a regression's answers are from their targets."""

import numpy as np

from cltrain.engine.graph.dtypes import Array
from cltrain.report.charts import histogram, scatter
from cltrain.report.findings import Findings
from cltrain.report.markup import Content, Html, grid, note, number, section, shortened, table, tag
from cltrain.report.pictures import as_pixels, is_picture, scale_of, strip
from cltrain.report.samples import (
    are_pictures,
    listing,
    names_of,
    pixels_of,
    worst,
    worst_and_typical,
)

_MOST_CHARTED, _MOST_LISTED = 3, 50


def residuals(found: Findings) -> Content:
    errors = found.outputs - found.targets
    if found.description.positions or found.description.target_is_input:
        return _by_sample(found, _root_mean_square(errors.reshape(len(errors), -1), 1))
    names, spread = [shortened(name, 40) for name in found.description.columns], _root_mean_square(errors, 0)
    # In deviations of each target, so that the column with the largest units does not decide.
    deviations = found.targets.std(0, dtype=np.float64)
    deviations[deviations == 0] = 1
    hardest = np.argsort(-spread / deviations, kind="stable")
    rows, facts = worst(found, _root_mean_square(errors / deviations, 1)), dict[str, list[Content]]()
    columns = abs(errors[rows] / deviations).argmax(1)
    if len(names) > 1:
        facts["target"] = [names[column] for column in columns]
    facts["is"] = [tag("b", number(value)) for value in found.targets[rows, columns]]
    facts["said"] = [tag("b", number(value), class_="bad") for value in found.outputs[rows, columns]]
    figures = (
        [names[x], number(spread[x]), number(abs(errors[:, x]).mean()), number(errors[:, x].mean())]
        for x in hardest[:_MOST_LISTED]
    )
    return (
        section(
            "Residuals",
            note(
                "A residual is the target less the answer. A good model leaves no pattern in them.",
                f" Of the {len(names):,} targets, the hardest are shown." * (len(names) > _MOST_CHARTED),
            ),
            (_charts(names[x], found.targets[:, x], found.outputs[:, x]) for x in hardest[:_MOST_CHARTED]),
            table(["target", "rmse", "mae", "too high on average by"], figures) if len(names) > 1 else None,
        ),
        section("Worst mistakes", listing(found, rows, facts)),
    )


def _root_mean_square(values: Array, axis: int) -> Array:
    return np.sqrt(np.square(values).mean(axis, dtype=np.float64))


def _charts(name: str, targets: Array, answers: Array) -> Html:
    return grid(
        scatter("answers", targets, answers, f"true {name}", diagonal=True),
        scatter("residuals", answers, targets - answers, f"predicted {name}", diagonal=False),
        histogram("samples", targets - answers, f"residual of {name}"),
    )


def _by_sample(found: Findings, costs: Array) -> Html:
    title = "Reconstructions" if found.description.target_is_input else "Residuals"
    spread, rows = grid(histogram("samples", costs, "rmse of a sample")), worst(found, costs)
    if not (are_pictures(found) and is_picture(found.outputs.shape[1:])):
        shown = listing(found, rows, {"rmse": [number(cost) for cost in costs[rows]]})
        return section(title, spread, note("The worst:"), shown)
    chosen = worst_and_typical(found, costs).items()
    return section(title, ((note(heading), _strips(found, x, costs)) for heading, x in chosen), spread)


def _strips(found: Findings, rows: Array, costs: Array) -> Html:
    made, (low, high) = [], scale_of(found.targets[rows])
    for row, pixels, name in zip(rows, pixels_of(found, rows), names_of(found, rows), strict=True):
        target, answer = found.targets[row], found.outputs[row]
        panels = {"input": pixels, "target": as_pixels(target, (low, high))}
        panels["answer"] = as_pixels(answer, (low, high))
        if found.description.target_is_input:
            del panels["target"]
            panels["difference"] = as_pixels(abs(answer - target), (0, high - low))
        caption = tag("span", f"rmse {number(costs[row])}"), tag("small", name)
        made.append(strip(((each, label, None) for label, each in panels.items()), caption))
    return grid(made, kind="strips")
