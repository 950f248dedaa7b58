"""From what a user calls a model to a checkpoint file."""

import logging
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
