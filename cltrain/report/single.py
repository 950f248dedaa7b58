"""The page of one run."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from cltrain.data.augment import Augmentation
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.losses.classification import ScoreLoss
from cltrain.report.augmented import augmented
from cltrain.report.baseline import baseline
from cltrain.report.curves import curves
from cltrain.report.findings import Findings
from cltrain.report.page import macros, shortened
from cltrain.report.render import render
from cltrain.report.run import Run
from cltrain.report.samples import LookUp, Samples
from cltrain.tasks.class_scores import actual_answers
from cltrain.tasks.classification import report as classification
from cltrain.tasks.embedding import report as embedding
from cltrain.tasks.multi_label import report as multi_label
from cltrain.tasks.regression import report as regression
from cltrain.tasks.sections import Cell, Section, Table, is_picture
from cltrain.tasks.segmentation import report as segmentation

_LAYERS_UNFOLDED, _MOST_LAYERS, _LONGEST_CONFIG, _MOST_VALUES = 40, 1000, 100_000, 8


def full_page(run: Run, found: Findings, augmentations: Sequence[Augmentation], notice: str = "") -> str:
    with np.errstate(all="ignore"):  # What is not finite is shown as such.
        sections = [*_task_sections(found), *augmented(found, list(augmentations), run.experiment.seed)]
        top = [notice and macros().notice(notice), *_scores(run, found)]
        return _page(run, top, sections, partial(_samples, found))


def _task_sections(found: Findings) -> list[Section]:
    about, objective, outputs, data = found.about, found.pipeline.objective, found.outputs, found.description
    if about.kind == "values" and not objective.embeds:
        return regression.report(data.columns, outputs, found.targets, data.target_is_input)
    given = about.classes, outputs, actual_answers(about, found.targets)
    if objective.embeds:
        return embedding.report(*given)
    if about.kind == "multi_label" or data.positions:
        return (multi_label.report if about.kind == "multi_label" else segmentation.report)(*given)
    if not any(isinstance(loss, ScoreLoss) and loss.gives_probabilities for loss in objective.losses):
        return classification.report(*given, None)
    return classification.report(*given, "sigmoid" if about.one_vs_rest else "softmax")


def _samples(found: Findings, rows: Array) -> Samples:
    table, origins = found.description.table, found.samples.origins and found.samples.origins.take(rows)
    names = origins.names() if origins else [f"{found.name}[{row}]" for row in found.rows[rows]]
    if table and origins:
        return Samples(names, {}, {column.name: origins.cells(column.name) for column in table.columns})
    inputs = np.asarray(found.samples.inputs[rows])
    if is_picture(inputs.shape[1:]):
        return Samples(names, {"input": inputs}, {})
    more = ", …" * (inputs[0].size > _MOST_VALUES)
    texts = [", ".join(f"{x:.4g}" for x in row.flat[:_MOST_VALUES]) + more for row in inputs]
    return Samples(names, {}, {"input": texts})


def page_without_samples(run: Run, reason: str) -> str:
    """With the scores that training recorded."""
    cards = [(name, value, None, None) for name, value in (run.epoch.metrics if run.epoch else {}).items()]
    notice = macros().notice(f"No samples are shown: {shortened(reason, 2000)}")
    return _page(run, [notice, macros().scores(cards)], [])


def _page(run: Run, top: Sequence[str], details: Sequence[Section], look_up: LookUp | None = None) -> str:
    source = run.experiment.data.source
    data = next((value.name for _, value in source if isinstance(value, Path)), source.type_name)
    facts = ["imported" if run.is_imported else data, f"{run.weights:,} weights"]
    if run.record and run.history:
        last, precision = run.history[-1], "float32" if run.record.amp == "off" else run.record.amp
        length = f"{last.epoch:,} epoch{'s' * (last.epoch > 1)}, {last.step:,} step{'s' * (last.step > 1)}"
        facts += [length, f"{run.record.device}, {precision}"]
    sections = [curves(run), *details, _layers(run)]
    if not run.is_imported:
        config = macros().config(shortened(run.experiment.to_yaml(), _LONGEST_CONFIG))
        sections.append(Section("Config", ["The defaults are written out.", config], narrow=True))
    return render(run.path.resolve().name, " · ".join(facts), top, sections, look_up)


def _scores(run: Run, found: Findings) -> list[str]:
    trivial, cards = baseline(found), []
    for name in sorted(found.metrics, key=lambda name: name == "loss"):
        value, other = found.metrics[name], trivial.metrics.get(name, math.nan)
        lead = (value - other) * (1 if run.maximises(name) else -1)
        cards.append((name, value, other if math.isfinite(other) else None, lead > 1e-6 * abs(other)))
    when = f"epoch {run.epoch.epoch:,}" if run.epoch else f"step {run.step:,}" if run.step else None
    note = (
        f"These are the scores of {run.checkpoint.name}{f', from {when},' * bool(when)} on {found.scope()}."
    )
    note += f" The baseline {trivial.does}." * bool(trivial.metrics)
    seen = macros().notice("The model trained on these samples, so it will do worse on new ones.")
    return [macros().scores(cards), macros().note(note), seen if found.name == "train" else ""]


def _layers(run: Run) -> Section:
    network, count = run.pipeline.network, len(run.pipeline.network.layers)
    rows: list[list[Cell]] = [["input", "", _sizes(network.input_shape), None]]
    rows += [
        [x.name, x.type_name, _sizes(x.shape), x.parameters or None] for x in network.layers[:_MOST_LAYERS]
    ]
    if count > _MOST_LAYERS:
        rows.append([f"({count - _MOST_LAYERS:,} more)", "", "", None])
    table = Table(
        ["layer", "type", "output", "weights"], rows, f"{count:,} layers" * (count > _LAYERS_UNFOLDED)
    )
    trainable = sum(each.size for each in network.weights.values() if each.trainable)
    note = f"The model has {run.weights:,} weights, of which {trainable:,} are trainable."
    return Section("Layers", [note, table], narrow=True)


def _sizes(shape: Sequence[int]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, shape))
