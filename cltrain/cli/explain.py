"""`cltrain explain`"""

from dataclasses import asdict

from cltrain.cli.options import (
    Debug,
    DeviceChoice,
    Json,
    LabelledData,
    OptionalModel,
    ScoredSplit,
    refuse_split_with_data,
)
from cltrain.cli.output import console, format_score, print_json


def explain(
    model: OptionalModel = None,
    split: ScoredSplit = None,
    data: LabelledData = None,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Rank a table's columns by how much the loss rises when each is shuffled."""
    from cltrain.inference import importance
    from cltrain.inference.loading import load_model

    refuse_split_with_data(split, data)
    result = importance.explain(load_model(model, device or "auto"), split, data)
    if json:
        return print_json(asdict(result))
    out, samples = console(), f"samples of {data}" if data else f"{result.split} samples"
    out.print(
        f"{result.checkpoint} has a loss of {format_score(result.loss)} on {result.samples:,} {samples}."
    )
    out.table(["shuffled column", "rise in loss"], [[k, f"{x:.4f}"] for k, x in result.importance.items()])
    out.print("Columns with the same information share the credit. A high rise does not show a cause.")
