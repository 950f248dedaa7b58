"""Configs for tables and for text."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from cltrain.data.description import Task
from cltrain.data.sources.table import Table, Text
from cltrain.data.sources.tabular import Samples
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.encoding import TableEncoding
from cltrain.data.tables.reader import TABLE_SUFFIXES, read_table
from cltrain.data.targets import UnfitTargets
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.scaffold.base import Proposal, Request, scalar

_TARGET_NAMES = ("target", "label", "class", "y")
_FEWEST_WORDS, _SAMPLE = 4, 2000
_COMMENT_COLUMN = 34


def propose_for_tables(request: Request) -> Proposal | None:
    if request.data.is_dir() or request.data.suffix.lower() not in TABLE_SUFFIXES:
        return None
    try:
        cells = read_table(request.data, request.layout, request.targets)
        words = {name: _words(cells.column(name)) for name in cells.names}
        texts = sorted(
            (name for name in words if words[name] >= _FEWEST_WORDS), key=lambda name: -words[name]
        )
        targets = [cells.name_of(name) for name in request.targets] or [_evident_target(cells, texts)]
        return _propose(request, cells, targets, [name for name in texts if name not in targets])
    except UnfitTargets as failure:
        raise InputError(f"{request.data}: {failure}") from None


def _words(column: list[str]) -> float:
    """The words in a cell of free text, on average; 0 where the cells recur as categories do."""
    if len(set(column)) <= min(len(column) / 4, 1000):
        return 0
    sample = "\n".join(column[:: max(1, len(column) // _SAMPLE)])
    # In scripts without spaces, two characters make a word.
    words = len(re.findall(r"[^\W\d]+", sample)) + len(re.findall("[\u3041-\u9fff]", sample)) / 2
    spaced = " " in sample or not sample.isascii()
    return words / len(column[:: max(1, len(column) // _SAMPLE)]) if spaced else 0


def _evident_target(cells: Cells, texts: Sequence[str]) -> str:
    others = [name for name in cells.names if name not in texts]
    candidates = (
        others if len(others) == 1 == len(texts) else [n for n in others if n.lower() in _TARGET_NAMES]
    )
    if len(candidates) != 1:
        names = ", ".join(cells.names[:50])
        raise InputError(
            f"{cells.path}: say which column to predict, with --target. The columns are: {names}."
        )
    return candidates[0]


def _propose(request: Request, cells: Cells, targets: list[str], texts: Sequence[str]) -> Proposal:
    options = {**request.layout.model_dump(exclude_none=True), "path": request.data, "target": targets}
    table = Table.parse(options)
    samples = table.samples(cells, None)
    findings = table.findings(samples)
    useless = {finding.column for finding in findings if finding.is_useless}
    inputs = [name for name in samples.types if name not in useless and name not in texts]
    lines = [f"path: {request.path()}", f"target: {_list(targets) if targets[1:] else scalar(targets[0])}"]
    # Long text says more than the columns around it, but a name or an address does not.
    if texts and (not inputs or _words(cells.column(texts[0])) >= 2 * _FEWEST_WORDS):
        text = Text.parse(options | {"column": texts[0]})
        samples = replace(samples, types={texts[0]: "text"}, values={texts[0]: _texts(samples, texts[0])})
        encoding = text.fit(samples, np.arange(len(samples.rows)))
        notes = [f"The columns {', '.join(inputs)} are not used: the source 'table' would."] if inputs else []
        lines.append(f"column: {scalar(texts[0])}")
        return _proposal(request, "text", lines, samples, encoding, notes, _text_model(len(samples.rows)))
    notes = [
        f"'{each.column}' {each.reason}{', so it is ignored' if each.is_useless else ''}."
        for each in findings
    ]
    if not inputs:
        raise InputError("\n".join([f"{request.data}: it has no column to learn from.", *notes]))
    if ignored := [name for name in samples.types if name not in inputs]:
        lines.append(f"ignore: {_list(ignored)}")
    samples = replace(samples, values={name: samples.values[name] for name in inputs})
    encoding = table.fit(samples, np.arange(len(samples.rows)))
    lines.append(_commented("# columns: {NAME: category}", "or number or date, where a type is misread", 6))
    return _proposal(request, "table", lines, samples, encoding, notes, _table_model(len(samples.rows)))


def _texts(samples: Samples, name: str) -> Array:
    return samples.reader.read(samples.cells, name, "text")[samples.rows]


def _proposal(
    request: Request,
    source: str,
    lines: Sequence[str],
    samples: Samples,
    encoding: TableEncoding,
    notes: Sequence[str],
    model: str,
) -> Proposal:
    about, rows = samples.description, len(samples.rows)
    given = request.layout_options(samples.cells.guessed)
    if not samples.cells.has_header and request.layout.header is None:
        given.append(_commented("header: false", "so the columns are column1, column2...", 6))
    data = [
        f"  source:\n    {source}:",
        *(f"      {line}" for line in (*lines, *given)),
        _commented(
            f"  task: {about.task}", "or " + " or ".join(t for t in get_args(Task) if t != about.task)
        ),
        f"  batch_size: {_batch_size(rows)}",
        _commented(
            f"  validation: {0.2 if rows < 2000 else 0.1}",
            "or {share: 0.1, group: COLUMN}, or {share: 0.1, time: COLUMN}",
        ),
    ]
    shown = f" ({', '.join(about.classes[:8])}{', ...' * (len(about.classes) > 8)})" if about.classes else ""
    target = f"The target is {', '.join(samples.target_names)}: {about.task}, of {about.summary()}{shown}."
    findings = [f"{request.data}: {rows:,} rows, with the inputs", *encoding.summary(), target, *notes]
    return Proposal("data:\n" + "\n".join(data) + "\n" + model, findings)


def _list(names: Sequence[str]) -> str:
    return f"[{', '.join(map(scalar, names))}]"


def _commented(line: str, comment: str, indent: int = 0) -> str:
    return f"{line:{_COMMENT_COLUMN - indent - 1}} # {comment}"


def _batch_size(rows: int) -> int:
    return 32 if rows < 2000 else 64 if rows < 10_000 else 128 if rows < 200_000 else 512


def _epochs(rows: int, steps: int, fewest: int, most: int) -> int:
    """As many as make about so many steps."""
    return int(np.clip(round(steps * _batch_size(rows) / rows), fewest, most))


def _training(lr: str, epochs: int) -> str:
    return f"""\
optimizer:
  adamw: {{lr: {lr}, weight_decay: 0.01}}
scheduler:
  cosine: {{warmup_epochs: 1}}
train:
{_commented(f"  epochs: {epochs}", "the best of them is kept")}
"""


def _table_model(rows: int) -> str:
    units, depth = (64, 2) if rows < 2000 else (128, 3) if rows < 100_000 else (256, 3)
    return f"""\
model:                            # gaps, scaling and categories are seen to before it
  - dense: {{units: {units}, activation: relu, repeat: {depth}}}
  - dropout: 0.1
  - dense: $outputs
{_training("5e-3", _epochs(rows, 6000, 5, 60))}"""


def _text_model(rows: int) -> str:
    return f"""\
model:
  - embedding: 64                 # a vector for each token; the vocabulary comes from the training rows
  - dropout: 0.2
  - dense: {{units: 64, activation: relu}}
  - global_max_pool               # over the tokens, without the padding
  - dense: $outputs
{_training("5e-3", _epochs(rows, 600, 4, 30))}"""
