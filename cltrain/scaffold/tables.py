"""Configs for tables: which columns are inputs, of which type, and what the targets are."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from cltrain.data import features
from cltrain.data.features import Feature
from cltrain.data.features.base import one_hot
from cltrain.data.images.files import is_image_name
from cltrain.data.sources import base as sources
from cltrain.data.sources.table import Table, audit_table
from cltrain.data.splits import Holdout
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.reader import TABLE_SUFFIXES, read_table
from cltrain.data.tables.values import ValueReader
from cltrain.data.targets.tables import share_a_head
from cltrain.errors import InputError
from cltrain.nn.building.tree import OUTPUT
from cltrain.scaffold.base import Proposal, Request, scalar
from cltrain.scaffold.networks import task_lines
from cltrain.scaffold.table_models import batch_size, photo_feature, plain_model, table_model, text_model
from cltrain.scaffold.table_recipe import choose_recipe
from cltrain.scaffold.texts import choose_text_model
from cltrain.scaffold.trends import find_trend
from cltrain.spec.problems import listed

_TARGET_NAMES = ("target", "label", "class", "y")
_SAMPLE, _MOST_CLASSES_TRACKED = 2000, 20
_REMEDIES = {"ignore": ", so it is ignored", "category": ", so it is a category", None: ""}


def propose_for_tables(request: Request) -> Proposal | None:
    if request.data.is_dir() or request.data.suffix.lower() not in TABLE_SUFFIXES:
        return None
    return _propose(request, read_table(request.data, request.layout, [*request.targets, *request.columns]))


def propose_for_photo_table(request: Request, column: str) -> Proposal | None:
    """`column` names the photos. None if the table only labels them, which is for `image_folder`."""
    cells = read_table(request.data, request.layout, [*request.targets, *request.columns])
    if not request.targets and len(cells.names) <= 2:
        return None
    request = replace(request, columns={column: features.Image(), **request.columns})
    return _propose(request, cells, needs_more_than_photos=True)


def _sample(column: list[str]) -> list[str]:
    return [cell for cell in column[:: max(1, len(column) // _SAMPLE)] if cell]


def _names_photos(column: list[str]) -> bool:
    sample = _sample(column)
    return 2 * sum(is_image_name(cell) and "://" not in cell for cell in sample) > len(sample)


def _is_text(column: list[str], fewest_words: int = 3) -> bool:
    """Names, addresses and codes are short and capitalised, and categories recur."""
    sample = _sample(column)
    if len(sample) < min(len(column) / 4, 20) or len(set(column)) <= min(
        (len(column) - column.count("")) / 4, 1000
    ):
        return False
    joined = "\n".join(sample)
    words = re.findall(r"[^\W\d_]+", joined)
    # In scripts without spaces, two characters make a word.
    count = (len(words) + len(re.findall("[\u3041-\u9fff]", joined)) / 2) / len(sample)
    spaced = joined.count(" ") >= len(sample) or not joined.isascii()
    is_prose = count >= 8 or sum(word[0].isupper() for word in words) < 0.7 * len(words)
    return spaced and count >= fewest_words and (is_prose or fewest_words < 3)


def _evident_target(cells: Cells, own_inputs: Sequence[str]) -> str:
    others = [name for name in cells.names if name not in own_inputs]
    candidates = (
        others if len(others) == 1 and own_inputs else [n for n in others if n.lower() in _TARGET_NAMES]
    )
    if len(candidates) != 1:
        names = ", ".join(cells.names[:50])
        raise InputError(
            f"{cells.path}: say which column to predict, with --target. The columns are: {names}."
        )
    return candidates[0]


def _column_types(request: Request, cells: Cells) -> dict[str, Feature]:
    """Those that the config must state, since only numbers, categories and dates are inferred."""
    declared = {cells.name_of(name): feature for name, feature in request.columns.items()}
    others = [name for name in cells.names if name not in map(cells.find, request.targets)]
    found: dict[str, Feature] = {}
    for name in others:
        if _names_photos(column := cells.sample(name)):
            found[name] = features.Image()
        elif _is_text(column, 2 if len(others) == 1 else 3):
            found[name] = features.Text()
    return found | declared


def _propose(request: Request, cells: Cells, needs_more_than_photos: bool = False) -> Proposal | None:
    types = _column_types(request, cells)
    own_inputs = [name for name, each in types.items() if not each.joins_columns]
    targets = [cells.name_of(name) for name in request.targets] or [_evident_target(cells, own_inputs)]
    options = {**request.layout.model_dump(exclude_none=True), "path": request.data, "target": targets}
    has_one_head = request.task or share_a_head(cells, targets, ValueReader(request.layout.decimal))
    wanted = sources.Request(dict.fromkeys([OUTPUT] if has_one_head else targets, request.reading))
    table = Table.parse(options | {"columns": types})
    raw = table.from_cells(cells, wanted)
    findings, holdout = (
        [each for each in audit_table(raw) if each.column not in types],
        table.holdout_for(raw),
    )
    ignored = [each.column for each in findings if each.remedy == "ignore"]
    notes = [f"'{each.column}' {each.reason}{_REMEDIES[each.remedy]}." for each in findings]
    if codes := {each.column: features.Category() for each in findings if each.remedy == "category"}:
        types |= codes
        values = {name: np.array(cells.column(name), object)[raw.table.rows] for name in codes if raw.table}
        train = replace(raw.splits["train"], inputs={**raw.splits["train"].inputs, **values})
        raw = replace(
            raw,
            schema=replace(raw.schema, features={**raw.schema.features, **codes}),
            splits={**raw.splits, "train": train},
        )
    types |= {k: x for k, x in _dates_with_trends(raw, holdout).items() if k not in (*ignored, *types)}
    inputs = {k: types.get(k, x) for k, x in raw.schema.features.items() if k not in ignored}
    samples = raw.splits["train"]
    if not inputs:
        raise InputError("\n".join([f"{request.data}: it has no column to learn from.", *notes]))
    if needs_more_than_photos and has_one_head and len(inputs) == 1:
        return None
    for name, feature in inputs.items():
        if feature == features.Image():
            inputs[name] = types[name] = photo_feature(samples.inputs[name])
    schema = replace(
        raw.schema, features={name: x.fitted(samples.inputs[name]) for name, x in inputs.items()}
    )
    tasks = {name: request.task_for(target) for name, target in schema.targets.items()}

    lines = [f"path: {request.path()}", f"target: {_list(targets) if targets[1:] else scalar(targets[0])}"]
    if is_text := [*inputs.values()] == [features.Text()]:
        lines.append(f"column: {scalar(next(iter(inputs)))}")
    else:
        lines += [f"ignore: {_list(ignored)}"] * bool(ignored) + _column_lines(types)
    lines += request.layout_options(cells.guessed)
    if not cells.has_header and request.layout.header is None:
        lines.append("header: false    # so the columns are column1, column2...")
    config = f"data:\n  source:\n    {'text' if is_text else 'table'}:\n" + "".join(
        f"      {x}\n" for x in lines
    )
    config += task_lines(tasks[OUTPUT]) if has_one_head else ""
    # An embedding is no prediction, so several cannot be averaged.
    is_plain = all(x.joins_columns for x in inputs.values()) and all(
        task.propose().units == "$outputs" for task in tasks.values()
    )
    refits = is_plain and bool(holdout and holdout.time)
    can_fold = not refits and "validation" not in raw.splits
    recipe = choose_recipe(schema, len(samples), 1 + refits, can_fold) if is_plain else None
    pretrained = choose_text_model(samples.inputs[next(iter(inputs))]) if is_text else None
    if isinstance(pretrained, str):
        notes.append(pretrained)
        pretrained = None
    chosen = recipe or pretrained
    config += f"  batch_size: {chosen.batch_size if chosen else batch_size(len(samples))}\n"
    if "validation" not in raw.splits:
        config += _validation_line(holdout, len(samples), recipe.folds if recipe else None, refits)
    if holdout and holdout.group:
        notes.append(f"Rows with the same {holdout.group} stay on one side of the validation split.")
    elif holdout:
        notes.append(f"The rows follow each other by {', '.join(holdout.columns)}, so the latest validate.")
    counts = ", ".join(
        f"{len(part):,} {name if len(raw.splits) > 1 else ''}" for name, part in raw.splits.items()
    )
    described = [f"  {name}  text" for name in inputs] if pretrained else schema.summary()
    found = [f"{request.data}: {counts.strip()} rows, with the inputs", *described]
    for task in tasks.values():
        about = task.target
        shown = f" ({listed(about.classes, 8)})" if about.classes else ""
        found.append(
            f"The target is {', '.join(about.table_columns)}: {task.type_name}, of {about.summary()}{shown}."
        )
    if not request.task:
        found.append("If that is not the task, remove the config and run init again with --task.")
    if pretrained:
        return Proposal(
            config + text_model(schema, tasks, pretrained), [*found, *notes, *pretrained.findings]
        )
    config += plain_model(schema, tasks, recipe) if recipe else table_model(schema, tasks, len(samples))
    return Proposal(config, [*found, *notes])


def _validation_line(holdout: Holdout | None, rows: int, folds: int | None, refits: bool) -> str:
    share = 0.2 if rows < 2000 or refits else 0.1
    options = [f"folds: {folds}" if folds else f"share: {share}"]
    if holdout:
        column = _list(holdout.columns) if holdout.columns[1:] else scalar(holdout.columns[0])
        options += [f"{'group' if holdout.group else 'time'}: {column}", *["refit: true"] * refits]
    elif not folds:
        return (
            f"  validation: {share}    # or {{share: 0.1, group: COLUMN}}, or {{share: 0.1, time: COLUMN}}\n"
        )
    comment = (
        "    # the model is the folds' average" * bool(folds)
        + "    # the model learns from all rows" * refits
    )
    return f"  validation: {{{', '.join(options)}}}{comment}\n"


def _dates_with_trends(raw: sources.RawData, holdout: Holdout | None) -> dict[str, Feature]:
    """Given the elapsed time, a network memorises each day. So it gets it only if the target drifts."""
    samples, (output, target) = raw.splits["train"], next(iter(raw.schema.targets.items()))
    values = np.asarray(samples.known_targets(output))
    if target.target_kind == "classes":
        values = one_hot(values, min(target.outputs, _MOST_CLASSES_TRACKED))
    return {
        name: features.Date(trend=find_trend(samples.inputs[name][samples.labelled(output)], values))
        for name in (holdout.time or () if holdout else ())
        if isinstance(raw.schema.features.get(name), features.Date)
    }


def _column_lines(types: Mapping[str, Feature]) -> list[str]:
    def written(feature: Feature) -> str:
        options = ", ".join(
            f"{k}: {v}" for k, v in feature.model_dump(mode="json", exclude_defaults=True).items()
        )
        return f"{{{feature.type_name}: {{{options}}}}}" if options else feature.type_name

    if not types:
        return ["# columns: {NAME: category}    # or number, date, text or image, where a type is misread"]
    return ["columns:", *(f"  {scalar(name)}: {written(feature)}" for name, feature in types.items())]


def _list(names: Sequence[str]) -> str:
    return f"[{', '.join(map(scalar, names))}]"
