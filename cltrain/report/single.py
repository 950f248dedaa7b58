"""The page of one run."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cltrain.data.augment import Augmentation
from cltrain.report.augmented import augmented
from cltrain.report.baseline import baseline
from cltrain.report.classes import class_sections
from cltrain.report.curves import curves
from cltrain.report.findings import Findings
from cltrain.report.markup import (
    Content,
    Html,
    folded,
    grid,
    join,
    note,
    notice,
    number,
    page,
    section,
    shortened,
    table,
    tag,
)
from cltrain.report.mistakes import mistakes
from cltrain.report.neighbours import neighbours
from cltrain.report.residuals import residuals
from cltrain.report.run import Run

_LAYERS_UNFOLDED, _MOST_LAYERS, _LONGEST_CONFIG = 40, 1000, 100_000


def full_page(
    run: Run, found: Findings, augmentations: Sequence[Augmentation], remark: Content = None
) -> Html:
    with np.errstate(all="ignore"):  # What is not finite is shown as such.
        if found.pipeline.objective.embeds:
            details = neighbours(found)
        elif found.about.kind == "values":
            details = residuals(found)
        else:
            details = class_sections(found), mistakes(found)
        examples = augmented(found, list(augmentations), run.experiment.seed)
        return _page(run, join(remark, _scores(run, found)), join(details, examples))


def page_without_samples(run: Run, reason: str) -> Html:
    """With the scores that training recorded."""
    recorded = run.epoch.metrics if run.epoch else {}
    cards = (_card(name, value) for name, value in recorded.items())
    warning = notice(f"No samples are shown: {shortened(reason, 2000)}")
    return _page(run, join(warning, grid(cards, kind="scores")), None)


def _page(run: Run, scores: Html, details: Content) -> Html:
    source = run.experiment.data.source
    data = next((value.name for _, value in source if isinstance(value, Path)), source.type_name)
    facts = ["imported" if run.is_imported else data, f"{run.weights:,} weights"]
    if run.record and run.history:
        last, precision = run.history[-1], "float32" if run.record.amp == "off" else run.record.amp
        length = f"{last.epoch:,} epoch{'s' * (last.epoch > 1)}, {last.step:,} step{'s' * (last.step > 1)}"
        facts += [length, f"{run.record.device}, {precision}"]
    config = tag("pre", shortened(run.experiment.to_yaml(), _LONGEST_CONFIG), tabindex=0)
    written = None if run.is_imported else section("Config", note("With its defaults written out."), config)
    model = grid(_layers(run), written, kind="halves")
    return page(run.path.resolve().name, " · ".join(facts), scores, curves(run), details, model)


def _card(name: str, value: float, *remark: Content) -> Html:
    return tag("div", tag("span", name), tag("b", number(value)), *remark, class_="card")


def _scores(run: Run, found: Findings) -> Html:
    trivial, cards = baseline(found), []
    for name in sorted(found.metrics, key=lambda name: name == "loss"):
        value, other, remark = found.metrics[name], trivial.metrics.get(name, math.nan), None
        if math.isfinite(other):
            lead = (value - other) * (1 if run.maximises(name) else -1)
            verdict = ("beats", "good") if lead > 1e-6 * abs(other) else ("does not beat", "bad")
            remark = tag("small", tag("i", verdict[0], class_=verdict[1]), f" the baseline, {number(other)}")
        cards.append(_card(name, value, remark))
    when = f"epoch {run.epoch.epoch:,}" if run.epoch else f"step {run.step:,}" if run.step else None
    return join(
        grid(cards, kind="scores"),
        note(
            f"{run.checkpoint.name}{f', from {when},' * bool(when)} on {found.scope()}.",
            f" The baseline {trivial.does}." * bool(trivial.metrics),
        ),
        notice("The model trained on these samples, so it will do worse on new ones.")
        if found.name == "train"
        else None,
    )


def _layers(run: Run) -> Html:
    network = run.pipeline.network
    layers, more = network.layers[:_MOST_LAYERS], len(network.layers) - _MOST_LAYERS
    rows = [
        ["input", "", _sizes(network.input_shape), ""],
        *(
            [x.name, x.type_name, _sizes(x.shape), f"{x.parameters:,}" if x.parameters else ""]
            for x in layers
        ),
        *([[f"({more:,} more)", "", "", ""]] if more > 0 else []),
    ]
    shown = table(["layer", "type", "output", "weights"], rows, text=(0, 1))
    trainable = sum(each.size for each in network.weights.values() if each.trainable)
    return section(
        "Layers",
        note(f"{run.weights:,} weights, of which {trainable:,} train."),
        shown if len(layers) <= _LAYERS_UNFOLDED else folded(f"{len(network.layers):,} layers", shown),
    )


def _sizes(shape: Sequence[int]) -> str:
    return " \N{MULTIPLICATION SIGN} ".join(map(str, shape))
