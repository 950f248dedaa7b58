"""`cltrain report`: the page of runs that are on the disk."""

import logging
from collections.abc import Sequence
from pathlib import Path

from cltrain.checkpoint.locate import find_checkpoint
from cltrain.errors import CltrainError, InputError
from cltrain.experiment.dataset import fit_augmentations
from cltrain.inference.evaluation import choose_split, evaluator, load_splits, read_labelled
from cltrain.inference.loading import LoadedModel, load_model
from cltrain.report.comparison import comparison_page
from cltrain.report.page import check_page_name, replaceable, write_page
from cltrain.report.run import Run, measure, usual_split
from cltrain.report.single import full_page, page_without_samples
from cltrain.report.texts import written_texts
from cltrain.training.run_folder import REPORT

COMPARISON = Path("comparison.html")
_log = logging.getLogger(__name__)


def report(
    paths: Sequence[Path], output: Path | None, split: str | None, data: Path | None, device: str
) -> tuple[Path, list[Path]]:
    """The file that was written, and the runs in it. Without `paths`, the newest run is taken."""
    if output is not None:
        check_page_name(output)
    paths = list(paths) or [find_checkpoint(None).parent]
    if len(paths) == 1:
        model = load_model(paths[0], device)
        if data:
            return _on_other(paths[0], model, output, data), paths
        return _on_own(paths[0], model, output, split), paths
    if split is not None or data is not None:
        raise InputError("a comparison shows what training recorded, and has no --split or --data.")
    runs = [Run.of(path, load_model(path)) for path in paths]
    output = output or replaceable(COMPARISON)
    write_page(output, comparison_page(runs))
    return output, paths


def _page_of(path: Path, ending: str = "") -> Path:
    page = path / REPORT if path.is_dir() else path.with_suffix(".html")
    return replaceable(page.with_stem(page.stem + ending))


def _on_other(path: Path, model: LoadedModel, output: Path | None, data: Path) -> Path:
    (model, samples), target = read_labelled(model, data), output or _page_of(path, f"-{data.resolve().stem}")
    found = measure(
        model.pipeline, {"given": samples}, "given", lambda part: evaluator(model, part, str(data))
    )
    remark = f"The samples are those of {data}, and the baseline is fitted to them."
    write_page(target, full_page(Run.of(path, model), found, {}, remark, written_texts(model, found)))
    return target


def _on_own(path: Path, model: LoadedModel, output: Path | None, split: str | None) -> Path:
    run, target = Run.of(path, model), output or _page_of(path)
    try:
        splits, _ = load_splits(model)
    except (CltrainError, OSError) as error:
        if split is not None:
            raise
        _log.warning("the report shows no samples, since the data cannot be read: %s", error)
        if output is None and target.exists():  # That one may have samples, and cannot be made again.
            target = _page_of(path, "-without-samples")
        write_page(target, page_without_samples(run, f"the data cannot be read.\n{error}"))
        return target
    name, samples = choose_split(model, splits, split or usual_split(splits))
    found = measure(model.pipeline, splits, name, lambda part: evaluator(model, part, f"the {name} split"))
    assert model.experiment is not None
    fitted = fit_augmentations(model.experiment.data, model.schema, splits["train"])
    then = run.record.splits.get(name) if run.record else None
    changed = then is not None and then.checksum != samples.checksum()
    remark = f"The {name} split has changed since training, and the curves are of the earlier one."
    write_page(target, full_page(run, found, fitted, remark if changed else "", written_texts(model, found)))
    return target
