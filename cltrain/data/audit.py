"""What any data may have wrong: classes that are rare or absent, and samples that are in two splits."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.data.measuring import chunks_of
from cltrain.data.splits import Split
from cltrain.engine.graph.dtypes import Array
from cltrain.spec.problems import listed

_UNEVEN = 10
_NAMES_SHOWN = 10


def class_counts(description: DataDescription, splits: Mapping[str, Split]) -> dict[str, dict[str, int]]:
    """By class and split, the samples, or the pixels of masks. Empty for regression."""
    if description.task == "regression":
        return {}
    counts = {
        name: sum(_counted(description, chunk) for chunk in chunks_of(split.wanted))
        for name, split in splits.items()
    }
    return {
        name: {split: int(np.asarray(each)[number]) for split, each in counts.items()}
        for number, name in enumerate(description.classes)
    }


def _counted(description: DataDescription, targets: Array) -> Array:
    if description.task == "multi_label":
        return (targets > 0.5).reshape(-1, description.outputs).sum(0)
    classes = targets.argmax(-1) if description.soft else targets
    return np.bincount(classes.ravel(), minlength=description.outputs)


def uneven_classes(description: DataDescription, counts: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    if description.task != "classification" or description.positions:
        return
    trained = {name: each["train"] for name, each in counts.items() if each["train"]}
    rarest, commonest = min(trained, key=trained.__getitem__), max(trained, key=trained.__getitem__)
    if trained[commonest] >= _UNEVEN * trained[rarest]:
        yield (
            f"the classes are uneven: '{commonest}' has {trained[commonest]:,} training samples, and "
            f"'{rarest}' has {trained[rarest]:,}. Consider data.sampler, and the metric f1."
        )
    if unscored := [name for name in trained if counts[name].get("validation") == 0]:
        yield f"no validation sample has the class {', '.join(unscored[:_NAMES_SHOWN])}, so it is not scored."


def duplicates(description: DataDescription, splits: Mapping[str, Split]) -> Iterator[str]:
    """Inputs are compared as the model gets them, so a copy under another name counts."""
    noun = "images" if description.input_kind == "image" else "inputs"
    prints = {name: _fingerprints(split.inputs) for name, split in splits.items() if len(splits) > 1}
    for first, second in combinations(prints, 2):
        copies = np.flatnonzero(np.isin(prints[second], prints[first]))
        if count := len(copies):
            origins = splits[second].origins
            names = f": {listed(origins.take(copies).names(), _NAMES_SHOWN)}" if origins else ""
            yield (
                f"{count:,} of the {len(prints[second]):,} {second} {noun} "
                f"{'is' if count == 1 else 'are'} also in the {first} split. "
                f"Such duplicates make scores look better than they are, so remove them{names}."
            )


def _fingerprints(inputs: Array) -> Array:
    rows = (hash(row.tobytes()) for chunk in chunks_of(inputs) for row in np.asarray(chunk))
    return np.fromiter(rows, np.int64, len(inputs))
