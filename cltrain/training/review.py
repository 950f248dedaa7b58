"""Whether the optimizer, the schedule and the `train` section fit the network and the data."""

from collections.abc import Iterator

from cltrain.data.augment.mixing import Mixing
from cltrain.experiment.config import Experiment
from cltrain.experiment.data_section import DataSection
from cltrain.experiment.dataset import Dataset
from cltrain.experiment.folds import weight_of
from cltrain.experiment.pipeline import Pipeline
from cltrain.interop.onnx.layer import stored_graphs
from cltrain.nn.losses.embedding import PairLoss
from cltrain.nn.network import Network
from cltrain.spec.problems import ConfigError
from cltrain.training.pretrained import transforms_of_onnx

_USUAL_TRANSFORMS = (
    "List those that it learned with. For torchvision's models they are\n"
    "  [to_float, normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}]"
)


def review_training(experiment: Experiment, dataset: Dataset, pipeline: Pipeline) -> list[str]:
    """Raises a ConfigError for what cannot work, and gives warnings of what this run is too short for.

    The second kind is no error, since a config is often tried for an epoch or two.
    """
    _check_batches(experiment.data, pipeline)
    train, scheduler, network = experiment.train, experiment.scheduler, pipeline.network
    if not network.trainable_in(1):
        raise experiment.error("no layer trains in epoch 1. Unfreeze one from the start.", "model")
    trainable = [name for name, each in network.weights.items() if each.trainable]
    rules = experiment.optimizer.by_weight(trainable, network.hidden_kernels)
    peak = max(rule.lr for rule in rules.values())
    if (floor := getattr(scheduler, "min_lr", 0)) > peak:
        raise scheduler.error(f"expected at most the optimizer's lr, {peak:g}, found {floor:g}.", "min_lr")

    for name in (name for name in network.single.weights if name in rules and dataset.holdout.copies > 1):
        if rules[name] != rules[weight_of(1, name)]:
            advice = f"Write its pattern as '{name.replace('/', '*/')}'."
            raise experiment.optimizer.error(f"each fold has its own {name}. {advice}", "groups")

    share = 1 - 1 / dataset.holdout.folds if dataset.holdout.folds else 1
    batches = max(1, int(len(dataset.splits["train"]) * share) // experiment.data.batch_size)
    ends, warnings = f"the run ends with epoch {train.epochs}", []
    if train.accumulate > batches:
        message = f"an epoch has only {batches} batches, so a step takes that many."
        warnings.append(train.error(message, "accumulate"))
    steps = max(1, batches // train.accumulate)
    if scheduler.warmup(steps) > train.epochs * steps:
        warnings.append(scheduler.error(f"the rate never reaches lr: {ends}, during the warm-up."))
    elif reason := scheduler.idle(train.epochs):
        warnings.append(scheduler.error(f"it never changes the rate: {reason}, and {ends}."))
    if train.early_stopping and train.early_stopping.patience + 1 >= train.epochs:
        message = f"it never stops the run: it waits for {train.early_stopping.patience} epochs, and {ends}."
        warnings.append(train.error(message, "early_stopping"))
    if late := [epoch for epoch in network.unfreezing_epochs if epoch > train.epochs]:
        message = f"layers that train from epoch {late[0]} stay frozen: {ends}."
        warnings.append(train.error(message, "epochs"))
    if any(dataset.schema.transforms.values()) and not transforms_of_onnx(experiment):
        warnings += _review_onnx_inputs(experiment.data, network)
    return [*network.warnings, *map(str, warnings)]


def _check_batches(data: DataSection, pipeline: Pipeline) -> None:
    schema, losses = pipeline.schema, [loss for task in pipeline.tasks.values() for loss in task.losses]
    pairing = [loss.type_name for loss in losses if isinstance(loss, PairLoss)]
    if pairing and data.holdout.copies > 1:
        message = f"{pairing[0]} compares embeddings, and each copy of the model has its own. Give a share."
        raise data.error(message, "validation")
    if data.sampler and not data.shuffle:
        raise data.error(
            f"{data.sampler.type_name} draws samples at random. Remove one of the two.", "shuffle"
        )
    if data.sampler and all(x.task != "classification" or x.positions for x in schema.targets.values()):
        found = " and ".join(each.summary() for each in schema.targets.values())
        raise data.sampler.error(
            f"it needs one class for each sample, but the targets are {found}. Remove it."
        )
    for each in data.augment:
        if pipeline.network.reads_ids and not schema.dialect:
            raise each.error(
                "the model's embedding reads the inputs as ids, which it would garble. Remove it."
            )
        if not isinstance(each, Mixing):
            continue
        if len(schema.inputs) > 1 or len(schema.targets) > 1:
            raise each.error("it mixes one input with one target, and this model has several. Remove it.")
        if data.holdout.copies > 1:
            raise each.error("it would mix held-out samples into the folds. Remove it, or hold out a share.")
        if pairing:
            raise each.error(f"{pairing[0]} needs one class for each sample, and a mix has two. Remove it.")
        if data.batch_size == 1:
            raise each.error("it mixes the samples of a batch, which has only one. Raise data.batch_size.")


def _review_onnx_inputs(data: DataSection, network: Network) -> Iterator[ConfigError]:
    for name, graph in stored_graphs(network.assets).items():
        if graph.is_own:
            fault = "was exported with its transforms inside, and takes raw values. Set 'transforms: []'."
            yield data.error(f"{name} {fault}", "transforms")
        elif data.transforms is None:
            fault = f"gets pixels normalised by this data's own mean and deviation. {_USUAL_TRANSFORMS}"
            yield data.error(f"{name} {fault}", "transforms")
