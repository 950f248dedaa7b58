"""Which samples validate a run. None of them is a copy of one that it, or a model before it, trained on."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from cltrain.data.copies import Digests
from cltrain.data.samples import Samples
from cltrain.data.schema import Schema
from cltrain.data.sources.base import RawData
from cltrain.data.splits import FOLD, Holdout, deal_folds
from cltrain.data.targets.arrays import strata
from cltrain.engine.graph.dtypes import Array
from cltrain.experiment.config import Experiment

_log = logging.getLogger(__name__)
_FEW_LEAKS, _FEW_LEAKS_SHARE = 2, 0.02  # So few leave a stored run's scores their meaning.
_ADD_SAMPLES = "Add samples, or set data.validation to 0."


@dataclass(frozen=True)
class Earlier:
    """What is kept of a trained model's data."""

    schema: Schema
    digests: Mapping[str, Array]
    """Of its `train` and `validation` samples. A checkpoint of format 1 has none."""
    is_same_run: bool = True
    """If so, its split and its reading of the targets are kept too. If not, it only gives first weights."""

    @property
    def documents(self) -> Array:
        """The digests of a corpus's documents that were trained on before this run."""
        names = ("inherited",) if self.is_same_run else ("inherited", "documents")
        return np.unique(np.concatenate([self.digests.get(name, np.zeros(0, np.uint64)) for name in names]))


@dataclass(frozen=True)
class Division:
    rows: Mapping[str, tuple[str, Array]]
    """For the splits that are not the source's own: which of those they are taken from, and their rows."""
    digests: Mapping[str, Array]
    """For the checkpoint. Those of `train` include what earlier models trained on."""
    leaked: int = 0
    """The samples that a stored run validated on although it trained on copies. They are left out."""
    is_lost: bool = False
    """Whether none of the samples that a stored run validated on can be found."""
    folds: Array | None = None
    """With folds or a refit: for each sample, the copy of the model that leaves it out, or -1."""

    def split(self, encoded: Mapping[str, Samples[Array]]) -> dict[str, Samples[Array]]:
        """From the source's own splits to the run's."""
        splits = {
            **encoded,
            **{name: encoded[source].take(rows) for name, (source, rows) in self.rows.items()},
        }
        if self.folds is not None:
            held_out, splits["train"] = splits["validation"], encoded["train"]
            inputs = {**held_out.inputs, FOLD: self.folds[self.folds >= 0]}
            splits["validation"] = replace(held_out, inputs=inputs)
        return splits

    def to_fit(self, train: Samples[Array]) -> Samples[Array]:
        """The samples of the run's training split that statistics come from: of a refit, not the held-out."""
        return train.take(self.rows["train"][1]) if self.folds is not None and "train" in self.rows else train


def divide(
    experiment: Experiment, holdout: Holdout, raw: RawData, whole: Digests, earlier: Earlier | None
) -> Division:
    if holdout.copies == 1:
        return _hold_out(experiment, holdout, raw, whole, earlier)
    if "validation" in raw.splits:
        raise experiment.data.error(
            "this source has its own validation split. Give only a share.", "validation"
        )
    recorded = earlier.digests if earlier else {}
    trained = recorded.get("train", np.zeros(0, np.uint64))
    seen, folds = whole.among(trained), np.full(len(whole.keys), -1, np.int32)
    # Each copy starts from the earlier model's of the same number, so it keeps that one's fold.
    numbers = range(holdout.refit, holdout.copies)
    if has_folds := {f"fold{n}" for n in numbers} == {name for name in recorded if name[4:].isdigit()}:
        for n in numbers:
            folds[whole.among(recorded[f"fold{n}"])] = n
        if 2 * seen.mean() < 1 and np.array_equal(recorded["order"], whole.order):
            seen, folds = np.ones_like(seen), recorded["folds"].copy()  # A whole column was edited.
    is_same_run = bool(earlier and earlier.is_same_run and has_folds)
    is_lost = is_same_run and folds.max() < 0
    if is_lost or not is_same_run:
        seen &= not is_lost
        if holdout.folds:
            folds = _dealt(experiment, holdout, raw, whole, seen, folds)
        else:
            before = Earlier(raw.schema, {"train": whole.keys[seen & (folds < 0)]}, is_same_run=False)
            held_out = _hold_out(experiment, holdout, raw, whole, before).rows["validation"][1]
            folds = np.where(np.isin(np.arange(len(folds)), held_out), 1, -1).astype(np.int32)
    rows = {"validation": ("train", np.flatnonzero(folds >= 0))}
    rows |= {"train": ("train", np.flatnonzero(folds < 0))} if holdout.refit else {}
    digests = {f"fold{n}": np.unique(whole.keys[folds == n]) for n in np.unique(folds[folds >= 0])}
    digests |= {"train": np.union1d(trained, whole.keys), "order": whole.order, "folds": folds}
    return Division(rows, digests, is_lost=is_lost, folds=folds)


def _dealt(
    experiment: Experiment, holdout: Holdout, raw: RawData, whole: Digests, seen: Array, known: Array
) -> Array:
    """Copies of a row share its fold, as its group does.

    What an earlier model has `seen` keeps its `known` fold, which may be none.
    """
    assert holdout.folds
    links = [whole.groups()]
    if holdout.group and raw.table is None:
        raise experiment.data.error("this source has no columns to split by. Remove 'group'.", "validation")
    links += [holdout.levels(raw.table)] if holdout.group and raw.table else []
    units, before = np.arange(len(seen)), None
    while not np.array_equal(units, before):  # type: ignore[arg-type]
        before = units
        for link in links:
            np.minimum.at(lowest := np.full(len(seen), len(seen)), link, units)
            units = lowest[link]
    lowest, highest = np.full(len(seen), holdout.folds), np.full(len(seen), -1)
    np.minimum.at(lowest, units[seen], known[seen])
    np.maximum.at(highest, units[seen], known[seen])
    folds = np.where(lowest == highest, highest, -1).astype(np.int32)[units]
    free, levels = ~np.isin(units, units[seen]), strata(raw.schema.targets, whole.samples)
    folds[free] = deal_folds(units[free], levels[free] * (not holdout.group), holdout.folds, experiment.seed)
    if (count := len(np.unique(folds[folds >= 0]))) < holdout.folds:
        what = f"values of '{holdout.group}'" if holdout.group else "distinct samples"
        what += " that the earlier model did not train on" * bool(seen.any())
        advice = "Add samples, or use fewer folds."
        raise experiment.data.error(
            f"{holdout.folds} folds need as many {what}, and there are {count}. {advice}", "validation"
        )
    return folds


def _hold_out(
    experiment: Experiment, holdout: Holdout, raw: RawData, whole: Digests, earlier: Earlier | None
) -> Division:
    section, recorded = experiment.data, earlier.digests if earlier else {}
    trained, is_same_run = (
        recorded.get("train", np.zeros(0, np.uint64)),
        bool(earlier and earlier.is_same_run),
    )
    if holdout.columns and ("validation" in raw.splits or raw.table is None):
        fault = "has its own validation split" if "validation" in raw.splits else "has no columns to split by"
        raise section.error(f"this source {fault}. Give only a share.", "validation")
    if not holdout.share or "validation" in raw.splits:
        rows = _unseen_validation(experiment, raw, np.setdiff1d(trained, whole.keys)) if holdout.share else {}
        return Division(rows, {"train": np.union1d(trained, whole.keys)})

    seen = whole.among(trained)
    held_out = whole.among(recorded.get("validation", trained[:0])) & ~seen
    # After an edit to a whole column few rows are known, but their targets may show them to be the same.
    if 2 * (seen | held_out).mean() < 1 and np.array_equal(recorded.get("order", []), whole.order):
        held_out = np.isin(np.arange(len(seen)), recorded["validation_rows"]) & ~seen
        seen = ~held_out
    leaked, is_lost = np.zeros_like(held_out), False
    if not (is_same_run and held_out.any() and not held_out.all()):
        levels = (
            holdout.levels(raw.table)
            if holdout.columns and raw.table
            else strata(raw.schema.targets, whole.samples)
        )
        if not (held_out := holdout.choose(levels, holdout.share, experiment.seed)).any():
            message = f"no class of the {len(levels)} samples has a second one to hold out."
            raise section.error(f"{message} {_ADD_SAMPLES}", "validation")
        if is_same_run and not recorded:
            leaked = held_out & np.isin(whole.keys, whole.keys[~held_out])
            leaked &= leaked.sum() > max(_FEW_LEAKS, _FEW_LEAKS_SHARE * held_out.sum())
        else:
            is_lost, seen = is_same_run, seen & (not is_same_run)
            held_out = _without_leaks(holdout, levels, held_out, whole.groups(), seen, experiment.seed)
        if not held_out.any():
            message = "the model would have trained on every sample, or on a copy."
            raise section.error(f"{message} {_ADD_SAMPLES}", "validation")
    validation, train = np.flatnonzero(held_out & ~leaked), np.flatnonzero(~held_out)
    digests = {
        "train": np.union1d(trained, whole.keys[train]),
        "validation": np.unique(whole.keys[validation]),
    }
    rows = {"validation": ("train", validation), "train": ("train", train)}
    return Division(
        rows, digests | {"order": whole.order, "validation_rows": validation}, int(leaked.sum()), is_lost
    )


def _without_leaks(
    holdout: Holdout, levels: Array, held_out: Array, groups: Array, seen: Array, seed: int
) -> Array:
    """The plain choice stands unless it parts copies, or holds out what an earlier model has `seen`."""
    if not np.isin(groups[held_out], groups[seen | ~held_out]).any():
        return held_out
    free = ~np.isin(groups, groups[seen])
    if holdout.group is not None:
        free &= ~np.isin(levels, levels[~free])
    if seen.any():
        _log.info(
            "The earlier model trained on %s of these samples, so they do not validate.", f"{seen.sum():,}"
        )
    if copies := len(groups) - len(np.unique(groups)):
        _log.info("%s of the samples repeat others. Copies stay on one side of the split.", f"{copies:,}")
    # A random choice takes one sample of each group of copies, and the others follow it.
    candidates = np.flatnonzero(free if holdout.columns else free & (groups == np.arange(len(groups))))
    share, chosen = holdout.share * len(groups) / max(free.sum(), 1), np.zeros(len(groups), bool)
    takes_all = seen.any() and share >= 0.9
    chosen[candidates] = (
        True if takes_all or not len(candidates) else holdout.choose(levels[candidates], share, seed)
    )
    return ~np.isin(groups, groups[~chosen]) if holdout.columns else chosen[groups]


def _unseen_validation(experiment: Experiment, raw: RawData, trained: Array) -> dict[str, tuple[str, Array]]:
    """A source's own validation split, without the samples that only an earlier model trained on."""
    if not len(trained) or not (seen := Digests(raw.splits["validation"], raw.schema).among(trained)).any():
        return {}
    if seen.all():
        raise experiment.data.error(
            "the model has trained on every validation sample. Add new ones.", "source"
        )
    _log.info(
        "The model has trained on %s of the validation samples, so they are left out.", f"{seen.sum():,}"
    )
    return {"validation": ("validation", np.flatnonzero(~seen))}
