"""The report that `fit` leaves in its run folder."""

import logging
from functools import partial
from pathlib import Path

from cltrain.checkpoint.format import Checkpoint
from cltrain.checkpoint.locate import BEST
from cltrain.inference.loading import LoadedModel, load_model
from cltrain.report.page import write_page
from cltrain.report.run import Run, measure, usual_split
from cltrain.training.listener import EvaluatorOf, Listener, Status
from cltrain.training.run_folder import REPORT

_log = logging.getLogger(__name__)


class Reporter(Listener):
    """Whatever goes wrong here is a warning: the run is complete without its report."""

    report: Path | None = None
    """Once it is written."""

    def finished(self, run: Status, evaluator: EvaluatorOf, best: Checkpoint | None) -> None:
        try:
            write_page(run.folder / REPORT, _page(run, evaluator, best))
        except Exception as error:
            advice = "The run is intact, and `cltrain report` tries again."
            _log.warning("cannot make %s: %s. %s", run.folder / REPORT, _reason(error), advice)
        else:
            self.report = run.folder / REPORT


def _reason(error: Exception) -> str:
    return str(error).removesuffix(".") or type(error).__name__


def _page(status: Status, evaluator: EvaluatorOf, best: Checkpoint | None) -> str:
    from cltrain.report.single import full_page, page_without_samples  # Not before the first step.
    from cltrain.report.texts import written_texts

    plan, splits = status.plan, status.plan.dataset.splits
    device = plan.experiment.device
    model = (
        LoadedModel(status.folder / BEST, best, plan.pipeline, device)
        if best
        else load_model(status.folder, device)
    )
    run = Run.of(status.folder, model, (status.record, plan.experiment))
    try:
        of_best = partial(evaluator, model.checkpoint.weights)
        found = measure(plan.pipeline, splits, usual_split(splits), of_best)
        return full_page(run, found, plan.dataset.augmentations, texts=written_texts(model, found))
    except Exception as error:
        _log.warning("the report shows no samples: %s. `cltrain report` tries again.", _reason(error))
        return page_without_samples(run, _reason(error))
