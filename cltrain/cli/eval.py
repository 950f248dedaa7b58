"""`cltrain eval`"""

from dataclasses import asdict

from cltrain.cli.options import (
    Amp,
    AsIs,
    Debug,
    DeviceChoice,
    Json,
    LabelledData,
    OptionalModel,
    Precision,
    ScoredSplit,
    Tta,
    refuse_split_with_data,
)
from cltrain.cli.output import console, format_metrics, print_json
from cltrain.progress import timed

_CLASSES_SHOWN = 30


def eval(
    model: OptionalModel = None,
    split: ScoredSplit = None,
    data: LabelledData = None,
    tta: Tta = False,
    amp: Amp = Precision.off,
    as_is: AsIs = False,
    device: DeviceChoice = None,
    json: Json = False,
    debug: Debug = False,
) -> None:
    """Measure a trained model's loss and metrics, and its scores by class."""
    watch = timed()
    from cltrain.inference.evaluation import evaluate
    from cltrain.inference.loading import load_model

    refuse_split_with_data(split, data)
    watch.switch("load")
    loaded = load_model(model, device or "auto", amp.value)
    loaded = loaded.with_tta() if tta else loaded
    result = evaluate(loaded.taking_columns_as_they_are() if as_is else loaded, split, data)
    if json:
        print_json(asdict(result) | {"tta": loaded.views, "stages": watch.read()})
    else:
        samples = f"samples of {data}" if data else f"{result.split} samples"
        console().print(f"{result.checkpoint} on {result.samples:,} {samples}")
        if loaded.views:
            console().print(f"Averaged over {loaded.views}")
        console().print(format_metrics(result.metrics))
        if result.baseline:
            console().print(
                f"The baseline {result.baseline.name}:\n{format_metrics(result.baseline.metrics)}"
            )
        for heading, scores in (result.classes if result.outputs > 1 else {"class": result.classes}).items():
            if scores:
                _print_classes(heading, scores)


def _print_classes(heading: str, scores: dict[str, dict[str, float]]) -> None:
    from cltrain.tasks.class_scores import weakest

    out = console()
    names = list(scores) if len(scores) <= _CLASSES_SHOWN else weakest(scores, _CLASSES_SHOWN)
    rows = [
        [name, *(f"{value:,}" if key == "support" else f"{value:.4f}" for key, value in scores[name].items())]
        for name in names
    ]
    out.print()
    out.table([heading, *next(iter(scores.values()))], rows)
    if len(names) < len(scores):
        out.print(f"These are the weakest {len(names)} of {len(scores):,} classes. --json has all.")
