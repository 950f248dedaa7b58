"""cltrain check"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cltrain.cli.options import Config, Debug, Json, Overrides
from cltrain.cli.output import console, print_json
from cltrain.spec.problems import listed

if TYPE_CHECKING:
    from cltrain.data.schema import Schema
    from cltrain.experiment.pipeline import Pipeline
    from cltrain.nn.network import Network

_CLASSES_SHOWN, _COUNTS_SHOWN = 12, 30


def check(config: Config, overrides: Overrides = None, json: Json = False, debug: Debug = False) -> None:
    """Show every mistake in a config, or else its layers and data. Needs no OpenCL."""
    from cltrain.data.audit import class_counts
    from cltrain.training.checking import check_config

    plan = check_config(config, overrides or ())
    schema, splits, network = plan.dataset.schema, plan.dataset.splits, plan.pipeline.network
    counts = {name: class_counts(name, target, splits) for name, target in schema.targets.items()}
    is_alone = len(counts) == 1
    total = sum(weight.size for weight in network.weights.values())
    trainable = sum(weight.size for weight in network.weights.values() if weight.trainable)
    out = console(json)
    out.table(["layer", "type", "output", "parameters"], _layer_rows(network), text_columns=3)
    out.print(f"\nparameters: {total:,} ({trainable:,} trainable)")
    out.print(f"samples:    {', '.join(f'{len(split):,} {name}' for name, split in splits.items())}")
    out.print(*_data_lines(plan.pipeline), sep="\n")
    for name in filter(counts.get, counts):
        what = "pixels" if schema.targets[name].positions else plan.pipeline.tasks[name].lists or "samples"
        ignored = schema.targets[name].ignored
        out.print()
        out.table([f"{what} by {'class' if is_alone else name}", *splits], _count_rows(counts[name], ignored))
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
                "data": schema.describe().model_dump() | {"table": _table_facts(schema)},
                "outputs": {name: each.model_dump() for name, each in schema.targets.items()},
                "samples": {name: len(split) for name, split in splits.items()},
                "classes": next(iter(counts.values())) if is_alone else counts,
            }
        )


def _table_facts(schema: Schema) -> dict[str, object] | None:
    columns = [
        {"name": name, "kind": x.type_name, **x.model_dump(mode="json")}
        for name, x in schema.features.items()
    ]
    targets = [name for each in schema.targets.values() for name in each.table_columns]
    return {"columns": columns, "targets": targets} if schema.dialect else None


def _layer_rows(network: Network) -> list[list[str]]:
    return [
        *([name, "input" * (name != "input"), _sizes(x.shape), ""] for name, x in network.inputs.items()),
        *(
            [row.name, row.type_name, _sizes(row.shape), f"{row.parameters:,}" if row.parameters else ""]
            for row in network.layers
        ),
    ]


def _count_rows(counts: dict[str, dict[str, int]], ignored: str | None) -> list[list[str]]:
    names, half = list(counts), _COUNTS_SHOWN // 2
    if len(names) > _COUNTS_SHOWN:
        names.sort(key=lambda name: -counts[name]["train"])
    rows = [[x + " (ignored)" * (x == ignored), *(f"{n:,}" for n in counts[x].values())] for x in names]
    if len(rows) > _COUNTS_SHOWN:
        rows[half:-half] = [[f"({len(rows) - _COUNTS_SHOWN:,} more)", *[""] * (len(rows[0]) - 1)]]
    return rows


def _sizes(shape: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, shape))})"


def _data_lines(pipeline: Pipeline) -> Iterator[str]:
    schema = pipeline.schema
    yield from (
        ["inputs:", *schema.summary()]
        if schema.dialect
        else [f"input:      {x.summary()}" for x in schema.features.values()]
    )
    transforms = next(iter(schema.transforms.values()), ())
    yield f"transforms: {', '.join(each.type_name for each in transforms) or 'none'}"
    for name, task in pipeline.tasks.items():
        about, classes = task.target, task.about.classes
        values = f", from {about.statistics.low:g} to {about.statistics.high:g}" if about.statistics else ""
        values += f", times {about.unit:g}, plus {about.shift[0]:.15g}" if about.shift else ""
        output = f"{name}: " * (len(pipeline.tasks) > 1)
        yield f"task:       {output}{task.type_name}, of {about.summary()}{values}"
        if classes:
            yield f"classes:    {len(classes)} ({listed(classes, _CLASSES_SHOWN)})"
        if about.ignored is not None:
            yield f"ignored:    {about.ignored}"
