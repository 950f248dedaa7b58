"""From what a user calls a model to a checkpoint file."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from cltrain.errors import InputError

RUNS = Path("runs")
BEST, LAST = "best.h5", "last.h5"
_log = logging.getLogger(__name__)


def find_checkpoint(model: Path | None) -> Path:
    """`model` is a run folder or a checkpoint. Without one, the newest run is taken."""
    if model is None:
        model = newest_run()
        _log.info("Using the newest run, %s", model)
    if model.is_dir():
        return _checkpoint_of(model)
    if not model.exists():
        advice = f" Did you mean {RUNS / model}?" if (RUNS / model).exists() else ""
        raise InputError(f"{model}: expected a run folder or a checkpoint, found nothing there.{advice}")
    suffix = model.suffix.lower()
    if suffix in (".yaml", ".yml"):
        raise InputError(
            f"{model}: expected a run folder or a checkpoint, found a config. "
            f"`cltrain fit {model}` makes a run of it."
        )
    return model


def newest_run() -> Path:
    """The run that saved a checkpoint last."""
    saved = [file for name in (BEST, LAST) for file in RUNS.glob(f"*/{name}")]
    if not saved:
        raise InputError(
            f"there is no trained run in {RUNS.absolute()}. "
            "Name a run folder or a checkpoint, or train one with `cltrain fit`."
        )
    return max(saved, key=lambda file: (file.stat().st_mtime_ns, file)).parent


def spare_name(path: Path) -> Path:
    """Where a checkpoint goes while a viewer keeps it from being replaced."""
    return path.with_suffix(".new.h5")


def latest_copy(path: Path) -> Path:
    copies = [file for file in (path, spare_name(path)) if file.is_file()]
    return max(copies, key=lambda file: file.stat().st_mtime_ns, default=path)


def _checkpoint_of(run: Path) -> Path:
    if (run / BEST).is_file():
        return latest_copy(run / BEST)
    if (run / LAST).is_file():
        _log.warning("%s has no %s, so its %s is used.", run, BEST, LAST)
        return latest_copy(run / LAST)
    inner = sorted(file.parent for file in run.glob(f"*/{BEST}"))
    advice = f" Name a run inside it, such as {inner[-1]}." if inner else ""
    raise InputError(f"{run}: expected a run folder, found neither {BEST} nor {LAST} in it.{advice}")


def relative(path: Path, start: Path) -> Path:
    try:
        return Path(os.path.relpath(os.path.realpath(path), start.resolve()))
    except ValueError:  # On another drive.
        return Path(path.name)


def moved_along(path: Path, then: Path | None, now: Path) -> Path:
    """Where a run's file is now that the run is in `now`, having been in a folder inside `then`.

    Format 1 does not say where the run was, so the end of a lost path is looked for above the run.
    """
    now = now.resolve()
    if then is not None:
        candidates = [] if then == now.parent else [Path(os.path.normpath(now.parent / relative(path, then)))]
    else:
        ends = [] if path.exists() else [Path(*path.parts[start:]) for start in range(1, len(path.parts))]
        candidates = [folder / end for end in ends for folder in (now, *now.parents[:3])]
    return next(filter(os.path.exists, candidates), path)


def tell_of_moves(stored: Sequence[Path], found: Sequence[Path]) -> None:
    for old, new in zip(stored, found, strict=True):
        if old != new:
            _log.info("The run has moved, so %s is read in place of %s.", new, old)
