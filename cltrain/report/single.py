"""The page of one run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cltrain.data.augment import Augmentation, apply_augmentations
from cltrain.data.splits import FOLD
from cltrain.engine.graph.dtypes import Array, as_array
from cltrain.engine.graph.tensor import placeholder
from cltrain.engine.reference.interpreter import evaluate
from cltrain.experiment.config import Experiment
from cltrain.inference.baseline import score_baseline, score_linear, some_rows
from cltrain.inference.drift import drift_caveats
from cltrain.inference.importance import has_columns
from cltrain.report.curves import curves
from cltrain.report.page import macros, shortened
from cltrain.report.render import LookUp, Samples, Thumbnail, render
from cltrain.report.run import Findings, Run
from cltrain.tasks.sections import (
    Cell,
    Example,
    Examples,
    Picture,
    Section,
    Share,
    Table,
    is_picture,
    picture_scale,
)

_LAYERS_UNFOLDED, _MOST_LAYERS, _LONGEST_CONFIG, _MOST_VALUES = 40, 1000, 100_000, 8
_SAMPLES, _DRAWS = 6, 3


def full_page(
    run: Run,
    found: Findings,
    augmentations: Mapping[str, Sequence[Augmentation]],
    notice: str = "",
    texts: Sequence[Section] = (),
) -> str:
    seed = run.config.seed if isinstance(run.config, Experiment) else 0
    with np.errstate(all="ignore"):  # What is not finite is shown as such.
        sections = [section for output in found.scores for section in _output_sections(found, output)]
        sections += [*texts, *_importance(found)]
        sections += [x for name, steps in augmentations.items() for x in _augmented(found, name, steps, seed)]
        top = [notice and macros().notice(notice), *_scores(run, found)]
        return _page(run, top, sections, partial(_samples, found))


def _output_sections(found: Findings, output: str) -> Iterator[Section]:
    """A task sees only the samples that have its target."""
    rows = np.arange(len(found.samples))[found.samples.labelled(output)]
    heading = f"{output}: " * (len(found.scores) > 1)

    def moved(x: Example) -> Example:
        return replace(x, row=rows[x.row], neighbours={rows[k]: v for k, v in x.neighbours.items()})

    if len(rows):
        scores, targets = found.scores[output][rows], np.asarray(found.samples.targets[output][rows])
        for section in found.pipeline.tasks[output].sections(scores, targets, found.samples.take(rows)):
            parts = (Examples([*map(moved, x.items)]) if type(x) is Examples else x for x in section.parts)
            yield replace(section, title=heading + section.title, parts=[*parts])


def _importance(found: Findings) -> list[Section]:
    title, rises = "Importance of the columns", found.importance
    if not rises:
        advice = "For this model it takes a while to measure, so run `cltrain explain`."
        schema = found.pipeline.schema
        return [Section(title, [advice], narrow=True)] * (has_columns(schema) and len(schema.features) > 1)
    most = max(*rises.values(), 1e-9)
    rows: list[list[Cell]] = [[name, x, Share(max(x, 0) / most, bar=True)] for name, x in rises.items()]
    note = (
        "The loss rises by this much when a column is shuffled. "
        "Columns with the same information share the credit."
    )
    return [Section(title, [note, Table(["column", "rise in loss", "of the highest"], rows)], narrow=True)]


def _samples(found: Findings, rows: Array) -> Samples:
    schema, origins = found.pipeline.schema, found.samples.origins and found.samples.origins.take(rows)
    names = origins.names() if origins else [f"{found.name}[{row}]" for row in found.rows[rows]]
    inputs = {name: np.asarray(each[rows]) for name, each in found.samples.inputs.items() if name != FOLD}
    pictures = {name: each for name, each in inputs.items() if is_picture(each.shape[1:])}
    if schema.dialect and origins:
        return Samples(names, pictures, {x: origins.cells(x) for x in schema.features if x not in pictures})
    cells = {name: [*map(_first_values, each)] for name, each in inputs.items() if name not in pictures}
    return Samples(names, pictures, cells)


def _first_values(row: Array) -> str:
    return ", ".join(f"{x:.4g}" for x in row.flat[:_MOST_VALUES]) + ", …" * (row.size > _MOST_VALUES)


def page_without_samples(run: Run, reason: str) -> str:
    """With the scores that training recorded."""
    cards = [(name, value, None, None) for name, value in (run.epoch.metrics if run.epoch else {}).items()]
    notice = macros().notice(f"No samples are shown: {shortened(reason, 2000)}")
    return _page(run, [notice, macros().scores(cards)], [])


def _page(run: Run, top: Sequence[str], details: Sequence[Section], look_up: LookUp | None = None) -> str:
    source = run.config.data.source if isinstance(run.config, Experiment) else None
    data = source and next((value.name for _, value in source if isinstance(value, Path)), source.type_name)
    facts = [data or "imported", f"{run.weights:,} weights"]
    if run.record and run.history:
        last, precision = run.history[-1], "float32" if run.record.amp == "off" else run.record.amp
        length = f"{last.epoch:,} epoch{'s' * (last.epoch > 1)}, {last.step:,} step{'s' * (last.step > 1)}"
        facts += [length, f"{run.record.device}, {precision}"]
    sections = [curves(run), *details, _layers(run)]
    if source:
        config = macros().config(shortened(run.config.to_yaml(), _LONGEST_CONFIG))
        sections.append(Section("Config", ["The defaults are written out.", config], narrow=True))
    return render(run.path.resolve().name, " · ".join(facts), top, sections, look_up)


def _scores(run: Run, found: Findings) -> list[str]:
    given = (
        found.pipeline,
        found.splits.get("train", found.samples),
        found.samples,
        1,
        found.splits[found.name],
    )
    trivial, linear, cards = score_baseline(*given), score_linear(*given), []
    objective = found.pipeline.objective
    beaten = objective.beaten(found.metrics, trivial.metrics, len(found.samples))
    for name in sorted(found.metrics, key=lambda name: name.endswith("loss")):
        value, other = found.metrics[name], (linear or trivial).metrics.get(name, math.nan)
        lead = (value - other) * (1 if run.maximises(name) else -1)
        is_sure = any(
            beaten[output]
            for output in beaten
            if name == "loss" or name.startswith(objective.label(output, ""))
        )
        cards.append(
            (name, value, other if math.isfinite(other) else None, lead > 1e-6 * abs(other) and is_sure)
        )
    when = f"epoch {run.epoch.epoch:,}" if run.epoch else f"step {run.step:,}" if run.step else None
    note = (
        f"These are the scores of {run.checkpoint.name}{f', from {when},' * bool(when)} on {found.scope()}."
    )
    note += " Each sample is scored by a copy that did not train on it." * (FOLD in found.samples.inputs)
    note += f" The baseline {(linear or trivial).name}." * bool(trivial.metrics)
    figures = ", ".join(f"{name} {value:,.4f}" for name, value in trivial.metrics.items())
    note += f" A constant, which {trivial.name}, has {figures}." * bool(linear)
    seen = macros().notice("The model trained on these samples, so it will do worse on new ones.")
    data = run.config.data if isinstance(run.config, Experiment) and found.name == "validation" else None
    caveats = map(macros().notice, drift_caveats(data, found.pipeline.schema) if data else ())
    return [macros().scores(cards), macros().note(note), seen if found.name == "train" else "", *caveats]


def _layers(run: Run) -> Section:
    network, count = run.pipeline.network, len(run.pipeline.network.layers)
    rows: list[list[Cell]] = [[name, "", _sizes(each.shape), None] for name, each in network.inputs.items()]
    listed = network.layers[:_MOST_LAYERS]
    rows += [[x.name, x.type_name, _sizes(x.shape), x.parameters or None] for x in listed]
    if count > _MOST_LAYERS:
        rows.append([f"({count - _MOST_LAYERS:,} more)", "", "", None])
    folded = f"{count:,} layers" * (count > _LAYERS_UNFOLDED)
    table = Table(["layer", "type", "output", "weights"], rows, folded)
    trainable = sum(each.size for each in network.weights.values() if each.trainable)
    note = f"The model has {run.weights:,} weights, of which {trainable:,} are trainable."
    return Section("Layers", [note, table], narrow=True)


def _sizes(shape: Sequence[int]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, shape))


def _augmented(found: Findings, name: str, augmentations: Sequence[Augmentation], seed: int) -> list[Section]:
    """Training samples as the model met them. Runs on NumPy: so few samples are not worth compiling for."""
    description = found.pipeline.schema.describe(name)
    if not is_picture(description.input_shape):
        return []
    train = found.splits["train"]
    rows = some_rows(len(train), _SAMPLES)
    original, dtype = as_array(train.inputs[name][rows])
    batch, panels = (placeholder("x", original.shape, dtype), None), {"original": original}
    for draw in range(_DRAWS):
        changed = apply_augmentations(augmentations, description, batch, [seed, draw]).inputs
        panels[f"draw {draw + 1}"] = evaluate({"y": changed}, {"x": original})["y"]
    scale = picture_scale(np.asarray(original))
    strips = ([(Thumbnail(Picture(x[i], scale)), key) for key, x in panels.items()] for i in range(len(rows)))
    applied = ", ".join(each.type_name for each in augmentations)
    note = f"Training applies {applied}. If you cannot tell what a sample shows, the model cannot either."
    title = f"{name}: " * (len(found.pipeline.schema.images) > 1) + "Augmented samples"
    return [Section(title, [note, macros().cards([(x, {}, "") for x in strips])])]
