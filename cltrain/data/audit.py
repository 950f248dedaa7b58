"""What any data may have wrong: classes that are rare or absent, and samples that are in two splits."""

from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np

from cltrain.data.description import Target
from cltrain.data.rows import chunks_of
from cltrain.data.samples import Samples
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.boxes import objects_by_class
from cltrain.spec.problems import listed

Splits = Mapping[str, Samples[Array]]
_UNEVEN = 10
_NAMES_SHOWN = 10


def class_counts(output: str, target: Target, splits: Splits) -> dict[str, dict[str, int]]:
    """By class and split, the samples, the objects, or the pixels of masks. Empty for regression."""
    counts = {name: np.zeros(len(target.classes), int) for name in splits}
    for name, split in splits.items():
        if target.classes and len(known := split.known_targets(output)):
            counts[name] += sum(_counted(target, chunk) for chunk in chunks_of(known))
    return {
        name: {split: int(each[number]) for split, each in counts.items()}
        for number, name in enumerate(target.classes)
    }


def _counted(target: Target, values: Array) -> Array:
    if target.target_kind == "boxes":
        return objects_by_class(values, target.outputs)
    if target.task == "multi_label":
        return (values > 0.5).reshape(-1, target.outputs).sum(0)
    return np.bincount((values.argmax(-1) if target.soft else values).ravel(), minlength=target.outputs)


def unseen_classes(output: str, target: Target, splits: Splits) -> Iterator[str]:
    if target.target_kind == "classes" and not target.positions:
        seen = splits["train"].known_targets(output)
        if unseen := [target.classes[number] for number in np.setdiff1d(np.arange(target.outputs), seen)]:
            yield f"no training sample has the class {listed(unseen, _NAMES_SHOWN)}, so it cannot be learned."


def uneven_classes(output: str, target: Target, splits: Splits) -> Iterator[str]:
    if target.task != "classification" or target.positions:
        return
    counts = class_counts(output, target, splits)
    trained = {name: each["train"] for name, each in counts.items() if each["train"]}
    rarest, commonest = min(trained, key=trained.__getitem__), max(trained, key=trained.__getitem__)
    if trained[commonest] >= _UNEVEN * trained[rarest]:
        yield (
            f"the classes are uneven: '{commonest}' has {trained[commonest]:,} training samples, and "
            f"'{rarest}' has {trained[rarest]:,}. Consider data.sampler, and the metric f1."
        )
    if unscored := [name for name in trained if counts[name].get("validation") == 0]:
        yield f"no validation sample has the class {', '.join(unscored[:_NAMES_SHOWN])}, so it is not scored."


def duplicates(splits: Splits, noun: str, has_own_validation: bool) -> Iterator[str]:
    """Inputs are compared as the model gets them, so a copy under another name counts."""
    prints = {name: _fingerprints(split) for name, split in splits.items()}
    for first, second in (pair for pair in combinations(prints, 2) if has_own_validation or "test" in pair):
        copies = np.flatnonzero(np.isin(prints[second], prints[first]))
        if count := len(copies):
            origins = splits[second].origins
            names = f": {listed(origins.take(copies).names(), _NAMES_SHOWN)}" if origins else ""
            yield (
                f"{count:,} of the {len(prints[second]):,} {second} {noun} "
                f"{'is' if count == 1 else 'are'} also in the {first} split. "
                f"Such duplicates make scores look better than they are, so remove them{names}."
            )


def _fingerprints(samples: Samples[Array]) -> Array:
    rows = (hash(row.tobytes()) for chunk in samples.input_rows() for row in chunk)
    return np.fromiter(rows, np.int64, len(samples))
