"""How the saved epoch's scores compare with those of a model that has learned nothing."""

from collections.abc import Mapping
from dataclasses import dataclass

from cltrain.inference.baseline import BaselineScores, score_baseline
from cltrain.training.plan import Plan


@dataclass(frozen=True)
class Verdict:
    baseline: BaselineScores
    """Its metrics are named as an epoch's are."""
    rows: Mapping[str, tuple[float, float | None]]
    """By metric, the model's score and the baseline's: on validation samples, if there are any."""
    unbeaten: list[str]
    """The outputs for which the model is not better than the baseline by more than chance."""


def judge(plan: Plan, best: Mapping[str, float]) -> Verdict:
    splits, train = plan.dataset.splits, plan.dataset.splits["train"]
    samples, prefix = splits.get("validation", train), "val_" * ("validation" in splits)
    baseline = score_baseline(plan.pipeline, train, samples)
    on_train = score_baseline(plan.pipeline, train, train, share=16) if prefix else baseline
    metrics = on_train.metrics | {prefix + name: value for name, value in baseline.metrics.items()}
    scores = {name.removeprefix(prefix): value for name, value in best.items() if name.startswith(prefix)}
    beaten = plan.pipeline.objective.beaten(scores, baseline.metrics, len(samples))
    return Verdict(
        BaselineScores(baseline.name, {name: metrics[name] for name in best if name in metrics}),
        {prefix + name: (value, baseline.metrics.get(name)) for name, value in scores.items()},
        [name for name in beaten if not beaten[name]],
    )
