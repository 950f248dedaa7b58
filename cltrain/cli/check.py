"""cltrain check"""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from rich.table import Column, Table

from cltrain.cli.options import Config, Debug, Json, Overrides
from cltrain.cli.output import console, print_json

if TYPE_CHECKING:
    from cltrain.data.dataset import Dataset
    from cltrain.nn.network import Network

_log = logging.getLogger(__name__)
_CLASSES_SHOWN = 12


def check(config: Config, overrides: Overrides = None, json: Json = False, debug: Debug = False) -> None:
    """Show every mistake in a config, or else its layers and data. Needs no OpenCL."""
    from cltrain.model.checking import check_config

    dataset, network = check_config(config, overrides or ())
    for warning in network.warnings:
        _log.warning("%s", warning)
    total = sum(weight.size for weight in network.weights.values())
    trainable = sum(weight.size for weight in network.weights.values() if weight.trainable)
    out = console(json)
    out.print(_layer_table(network), soft_wrap=False)
    out.print(f"\nparameters: {total:,} ({trainable:,} trainable)", *_data_lines(dataset), sep="\n")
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
            }
        )


def _layer_table(network: Network) -> Table:
    columns = [Column(title, overflow="fold") for title in ("layer", "type", "output")]
    table = Table(*columns, Column("parameters", justify="right", overflow="fold"), box=None, pad_edge=False)
    table.add_row("input", "", _sizes(network.input_shape), "")
    for row in network.layers:
        table.add_row(
            row.name, row.type_name, _sizes(row.shape), f"{row.parameters:,}" if row.parameters else ""
        )
    return table


def _sizes(shape: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, shape))})"


def _data_lines(dataset: Dataset) -> list[str]:
    about = dataset.description
    classes = [*about.classes[:_CLASSES_SHOWN], *(["..."] if len(about.classes) > _CLASSES_SHOWN else [])]
    values = f", from {about.statistics.low:g} to {about.statistics.high:g}" if about.statistics else ""
    return [
        f"samples:    {', '.join(f'{len(split):,} {name}' for name, split in dataset.splits.items())}",
        f"input:      {about.input_kind} {_sizes(about.input_shape)}, {about.input_dtype}",
        f"transforms: {', '.join(each.type_name for each in dataset.transforms) or 'none'}",
        f"task:       {about.task}, of {about.summary()}{values}",
        *([f"classes:    {len(about.classes)} ({', '.join(classes)})"] if classes else []),
    ]
