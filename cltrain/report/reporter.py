"""The report that `fit` leaves in its run folder."""

import logging
from pathlib import Path

from cltrain.data.splits import Split
from cltrain.experiment.pipeline import put_weights
from cltrain.inference.evaluation import Evaluator
from cltrain.inference.model import Model
from cltrain.report.findings import measure, usual_split
from cltrain.report.page import write_page
from cltrain.report.run import Run
from cltrain.training.listener import Listener
from cltrain.training.loop import Training
from cltrain.training.run_folder import REPORT

_log = logging.getLogger(__name__)


class Reporter(Listener):
    """Whatever goes wrong here is a warning: the run is complete without its report."""

    report: Path | None = None
    """Once it is written."""

    def finished(self, run: Training) -> None:
        try:
            write_page(run.folder / REPORT, _page(run))
        except Exception as error:
            advice = "The run is intact, and `cltrain report` tries again."
            _log.warning("cannot make %s: %s. %s", run.folder / REPORT, _reason(error), advice)
        else:
            self.report = run.folder / REPORT


def _reason(error: Exception) -> str:
    return str(error).removesuffix(".") or type(error).__name__


def _page(training: Training) -> str:
    from cltrain.report.single import full_page, page_without_samples  # Not before the first step.

    step, model = training.step, Model.load(training.folder)
    run, splits = Run.of(training.folder, model, training.record, step.experiment), step.dataset.splits

    def evaluator(samples: Split) -> Evaluator:
        compiled = training.validator if samples is splits.get("validation") else None
        state, data = step.state if compiled else step.state.device.state(), step.experiment.data
        put_weights(state, model.checkpoint.weights)
        return compiled or Evaluator(state, step.pipeline, samples, data.batch_size, step.amp, data.stream)

    try:
        return full_page(
            run, measure(model, splits, usual_split(splits), evaluator), step.dataset.augmentations
        )
    except Exception as error:
        _log.warning("the report shows no samples: %s. `cltrain report` tries again.", _reason(error))
        return page_without_samples(run, _reason(error))
