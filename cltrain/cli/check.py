"""cltrain check"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from cltrain.cli.options import Config, Debug, Json, Overrides
from cltrain.cli.output import console, print_json

if TYPE_CHECKING:
    from cltrain.data.dataset import Dataset
    from cltrain.nn.network import Network

_log = logging.getLogger(__name__)
_CLASSES_SHOWN, _COUNTS_SHOWN = 12, 30


def check(config: Config, overrides: Overrides = None, json: Json = False, debug: Debug = False) -> None:
    """Show every mistake in a config, or else its layers and data. Needs no OpenCL."""
    from cltrain.data.audit import class_counts
    from cltrain.training.checking import check_config

    dataset, network = check_config(config, overrides or ())
    for warning in network.warnings:
        _log.warning("%s", warning)
    total = sum(weight.size for weight in network.weights.values())
    trainable = sum(weight.size for weight in network.weights.values() if weight.trainable)
    out = console(json)
    out.table(["layer", "type", "output", "parameters"], _layer_rows(network), text_columns=3)
    out.print(f"\nparameters: {total:,} ({trainable:,} trainable)", *_data_lines(dataset), sep="\n")
    if counts := class_counts(dataset.description, dataset.splits):
        what = "pixels" if dataset.description.positions else "samples"
        out.print()
        out.table([f"{what} by class", *dataset.splits], _count_rows(counts))
    out.print(f"{config}: no mistakes found", style="green")
    if json:
        print_json(
            {
                "layers": [
                    {
                        "name": row.name,
                        "type": row.type_name,
                        "shape": row.shape,
                        "parameters": row.parameters,
                    }
                    for row in network.layers
                ],
                "parameters": total,
                "trainable_parameters": trainable,
                "data": dataset.description.model_dump(),
                "samples": {name: len(split) for name, split in dataset.splits.items()},
                "classes": counts,
            }
        )


def _layer_rows(network: Network) -> list[list[str]]:
    return [
        ["input", "", _sizes(network.input_shape), ""],
        *(
            [row.name, row.type_name, _sizes(row.shape), f"{row.parameters:,}" if row.parameters else ""]
            for row in network.layers
        ),
    ]


def _count_rows(counts: dict[str, dict[str, int]]) -> list[list[str]]:
    names, half = list(counts), _COUNTS_SHOWN // 2
    if len(names) > _COUNTS_SHOWN:
        names.sort(key=lambda name: -counts[name]["train"])
    rows = [[name, *(f"{count:,}" for count in counts[name].values())] for name in names]
    if len(rows) > _COUNTS_SHOWN:
        rows[half:-half] = [[f"({len(rows) - _COUNTS_SHOWN:,} more)", *[""] * (len(rows[0]) - 1)]]
    return rows


def _sizes(shape: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, shape))})"


def _data_lines(dataset: Dataset) -> list[str]:
    about = dataset.description
    classes = [*about.classes[:_CLASSES_SHOWN], *(["..."] if len(about.classes) > _CLASSES_SHOWN else [])]
    values = f", from {about.statistics.low:g} to {about.statistics.high:g}" if about.statistics else ""
    return [
        f"samples:    {', '.join(f'{len(split):,} {name}' for name, split in dataset.splits.items())}",
        f"input:      {about.input_kind} {_sizes(about.input_shape)}, {about.input_dtype}",
        *(about.table.summary() if about.table else []),
        f"transforms: {', '.join(each.type_name for each in dataset.transforms) or 'none'}",
        f"task:       {about.task}, of {about.summary()}{values}",
        *([f"classes:    {len(about.classes)} ({', '.join(classes)})"] if classes else []),
    ]
