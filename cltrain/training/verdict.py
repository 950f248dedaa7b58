"""How the saved epoch's scores compare with those of a constant and of a linear model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from cltrain.inference.baseline import BaselineScores, score_baseline, score_linear
from cltrain.inference.drift import drift_caveats
from cltrain.training.plan import Plan


@dataclass(frozen=True)
class Verdict:
    """The baselines' metrics are named as an epoch's are."""

    scores: Mapping[str, float]
    """The model's: on validation samples, if there are any."""
    constant: BaselineScores
    """What a model scores that has learned nothing."""
    linear: BaselineScores | None
    """Only a table has one."""
    unbeaten: list[str]
    """The outputs for which the model is not better than the constant by more than chance."""
    caveats: list[str]
    """Sentences on what the scores do not hold for."""

    @property
    def baseline(self) -> BaselineScores:
        return self.linear or self.constant

    @property
    def linear_is_better(self) -> bool:
        linear = self.linear.metrics.get("val_loss") if self.linear else None
        return linear is not None and linear < self.scores["val_loss"]


def judge(plan: Plan, best: Mapping[str, float]) -> Verdict:
    splits, train = plan.dataset.splits, plan.dataset.splits["train"]
    samples, prefix = splits.get("validation", train), "val_" * ("validation" in splits)

    def named(score: Callable[..., BaselineScores | None]) -> BaselineScores | None:
        if (own := score(plan.pipeline, train, samples)) is None:
            return None
        on_train = (prefix and score(plan.pipeline, train, train, share=16)) or own
        metrics = on_train.metrics | {prefix + name: value for name, value in own.metrics.items()}
        return BaselineScores(own.name, {name: metrics[name] for name in best if name in metrics})

    def unprefixed(metrics: Mapping[str, float]) -> dict[str, float]:
        return {name.removeprefix(prefix): x for name, x in metrics.items() if name.startswith(prefix)}

    constant = named(score_baseline)
    assert constant
    beaten = plan.pipeline.objective.beaten(unprefixed(best), unprefixed(constant.metrics), len(samples))
    scores = {name: value for name, value in best.items() if name.startswith(prefix)}
    caveats = [*drift_caveats(plan.experiment.data, plan.dataset.schema)]
    return Verdict(scores, constant, named(score_linear), [x for x in beaten if not beaten[x]], caveats)
