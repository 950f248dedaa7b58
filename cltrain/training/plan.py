"""All that is settled before a device is chosen: the data, the model, the batches and the first weights."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Self, cast

import numpy as np

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.description import DataDescription
from cltrain.data.feeding.epochs import Epochs, bucketed, sampled_epochs, shuffled_epochs
from cltrain.data.targets.arrays import strata
from cltrain.data.transforms import Transform
from cltrain.engine.graph.dtypes import Array
from cltrain.experiment.config import Experiment
from cltrain.experiment.data_section import DataSection
from cltrain.experiment.dataset import Dataset, FitTransforms, load_dataset, measured_transforms
from cltrain.experiment.factory import build_pipeline, with_defaults_written_out
from cltrain.experiment.folds import side_by_side, weight_of
from cltrain.experiment.pipeline import Pipeline
from cltrain.experiment.splitting import Earlier
from cltrain.experiment.train_section import Monitor
from cltrain.interop.huggingface.backbone import read_weights
from cltrain.nn.blocks import Backbone
from cltrain.nn.building.lora import is_adapter
from cltrain.spec.problems import Place
from cltrain.spec.reader import read_text
from cltrain.tasks.objective import Objective
from cltrain.training.fitted import fitted_weights
from cltrain.training.init_from import carried_weights, head_weights, read_origin, zero_heads
from cltrain.training.pretrained import (
    Pretraining,
    transforms_of_onnx,
    transforms_of_origin,
)
from cltrain.training.review import review_training

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    """With its defaults written out."""
    dataset: Dataset
    pipeline: Pipeline
    monitor: Monitor
    carried: Mapping[str, Array]
    """The weights that come from an earlier model."""
    float32_device: str | None = None
    """The device on which `amp: auto` has meant float32 for a resumed run, and so still does."""

    @cached_property
    def _batches(self) -> Epochs:
        if (folds := self.dataset.division.folds) is not None:
            return side_by_side(folds, self.dataset.holdout.copies, self._batches_of)
        return self._batches_of(np.arange(len(self.dataset.splits["train"])), 0)

    def _batches_of(self, rows: Array, copy: int) -> Epochs:
        data, seed = self.experiment.data, self.experiment.seed + copy
        if data.sampler is None:
            return shuffled_epochs(len(rows), data.batch_size, seed, data.shuffle)
        labels = strata(self.dataset.schema.targets, self.dataset.splits["train"])[rows]
        return sampled_epochs(data.sampler, labels, data.batch_size, seed)

    @property
    def accumulate(self) -> int:
        return min(self.experiment.train.accumulate, self._batches.batches)

    @property
    def steps_per_epoch(self) -> int:
        return self._batches.batches // self.accumulate

    @property
    def total_steps(self) -> int:
        steps = self.experiment.train.epochs * self.steps_per_epoch
        return min(steps, self.experiment.train.max_steps or steps)

    @property
    def samples_per_step(self) -> int:
        """Of all ranks together."""
        return self._batches.batch_size * self.accumulate

    @cached_property
    def epochs(self) -> Epochs:
        data, inputs = self.experiment.data, self.dataset.splits["train"].inputs
        whole_steps = replace(self._batches, batches=self.steps_per_epoch * self.accumulate)
        regroup = data.shuffle and data.sampler is None and data.holdout.copies == 1
        return bucketed(whole_steps, inputs, self.pipeline.buckets, self.experiment.seed, regroup)

    @property
    def objective(self) -> Objective:
        """That of training, which allows for the classes that a sampler favours."""
        sampler, train = self.experiment.data.sampler, self.dataset.splits["train"]
        if not (sampler and sampler.calibrate):
            return self.pipeline.objective
        drawn = replace(train, inputs=train.targets).take(self._batches.order(0))
        tasks = {
            k: x.resampled(train.known_targets(k), drawn.known_targets(k))
            for k, x in self.pipeline.tasks.items()
        }
        return replace(self.pipeline.objective, tasks=tasks)

    def with_batch_size(self, size: int) -> Self:
        data = self.experiment.data.model_copy(update={"batch_size": size})
        return replace(self, experiment=self.experiment.model_copy(update={"data": data}))

    def unread_backbones(self) -> Iterator[Backbone]:
        """Those whose weights must come from their files."""
        network = self.pipeline.network
        lacking = [name for name in network.weights if name not in self.carried and not is_adapter(name)]
        return (each for each in network.backbones if any(name.startswith(each.prefix) for name in lacking))

    def first_weights(self) -> dict[str, Array]:
        network, pretrained = self.pipeline.network, dict[str, Array]()
        for backbone in self.unread_backbones():
            pretrained |= read_weights(backbone, network.single.shapes)
        learned = pretrained | dict(self.carried)
        heads = zero_heads(self.pipeline) if learned or network.assets.contents else {}  # Assets: ONNX files.
        fitted = fitted_weights(self.pipeline, self.dataset, learned)
        weights = network.initial_weights(self.experiment.seed, heads | fitted | learned)
        return weights | {name: weights[name] + x for name, x in self._recentrings() if name not in learned}

    def _recentrings(self) -> Iterator[tuple[str, Array]]:
        """With folds, what each copy's last bias gains, to start from the mean of its own training rows."""
        train, network = self.dataset.splits["train"], self.pipeline.network
        for (output, task), copy in product(
            self.pipeline.tasks.items(), range(self.dataset.holdout.folds or 0)
        ):
            own = train.take(np.flatnonzero(self.dataset.division.folds != copy)).known_targets(output)
            for bias in head_weights(network, output)[-1:] if len(own) else ():
                is_bias = bias.endswith("/bias") and network.shapes[bias][-1] == task.width
                if is_bias and (shift := task.recentring(own)) is not None:
                    yield weight_of(copy, bias), shift.astype(np.float32)


def plan_run(experiment: Experiment, resumed: Checkpoint | None = None, download: bool = True) -> Plan:
    """Makes every check that needs no device. A `resumed` run has zeros for weights until it is restored.

    Without `download`, weights that are not here are taken to have their block's normalisation.
    """
    if resumed and isinstance(resumed.config, Experiment):
        experiment = experiment.with_stock_of(resumed.config).completed_by(resumed.config)
    earlier = resumed or (read_origin(experiment.train) if experiment.train.init_from else None)
    pretraining = Pretraining(experiment, earlier, bool(resumed), download)
    transforms = pretraining.transforms or _choose_transforms(experiment, earlier)
    is_measured = transforms is measured_transforms
    if (
        resumed
        and is_measured
        and experiment.data.transforms == cast(Experiment, resumed.config).data.transforms
    ):
        transforms = partial(_stored_transforms, resumed)
    before = Earlier(earlier.schema, earlier.digests, bool(resumed)) if earlier else None
    dataset = load_dataset(experiment, transforms, before, pretraining.with_tokenizers, pretraining.language)
    pipeline = build_pipeline(experiment, dataset.schema, pretraining.assets)
    for name, split in dataset.splits.items():
        pipeline.check_ids(split.inputs, f"the {name} split")
    for warning in review_training(experiment, dataset, pipeline):
        _log.warning("%s", warning)

    carried = {}
    if resumed:
        carried = {name: np.broadcast_to(0.0, shape) for name, shape in pipeline.network.shapes.items()}
        carried |= {name: resumed.weights[name] for name in pipeline.network.base if name in resumed.weights}
    elif earlier:
        carried = carried_weights(experiment.train, earlier, pipeline)
    default = next(iter(pipeline.tasks.values())).monitor  # Of several outputs, none has such a plain name.
    monitor = experiment.train.watched(pipeline.objective.directions, "validation" in dataset.splits, default)
    if dataset.holdout != experiment.data.holdout:
        experiment = experiment.model_copy(
            update={"data": experiment.data.model_copy(update={"validation": dataset.holdout})}
        )
    experiment = with_defaults_written_out(
        pretraining.pinned(experiment), pipeline, monitor.name, not is_measured
    )
    # A checkpoint whose config is past a limit could never be loaded.
    read_text(experiment.to_yaml(), Place("the config, with its defaults written out"), [])
    return Plan(experiment, dataset, pipeline, monitor, carried, _float32_device(resumed))


def _float32_device(resumed: Checkpoint | None) -> str | None:
    if not (resumed and resumed.training and cast(Experiment, resumed.config).amp == "auto"):
        return None
    return resumed.training.record.device if resumed.training.record.amp == "off" else None


def _stored_transforms(
    resumed: Checkpoint, name: str, section: DataSection, description: DataDescription, inputs: Array
) -> tuple[Transform, ...]:
    """Measuring them again may give other last bits."""
    is_same = (
        name in resumed.schema.transforms and resumed.schema.inputs[name].shape == description.input_shape
    )
    return (
        resumed.schema.transforms[name]
        if is_same
        else measured_transforms(name, section, description, inputs)
    )


def _choose_transforms(experiment: Experiment, earlier: Checkpoint | None) -> FitTransforms:
    """Earlier weights need their inputs as they learned them."""
    return (
        partial(transforms_of_origin, earlier)
        if earlier and experiment.train.init_from
        else transforms_of_onnx(experiment) or measured_transforms
    )
