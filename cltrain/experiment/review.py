"""Whether the optimizer, the schedule and the `train` section fit the network and the data."""

from cltrain.data.augment.mixing import Mixing
from cltrain.experiment.config import Experiment
from cltrain.nn.losses.embedding import PairLoss
from cltrain.nn.network import Network


def review_training(experiment: Experiment, network: Network, samples: int) -> list[str]:
    """Raises a ConfigError for what cannot work, and gives warnings of what this run is too short for.

    The second kind is no error, since a config is often tried for an epoch or two.
    """
    _check_augmentations(experiment, network)
    train, scheduler = experiment.train, experiment.scheduler
    if not network.trainable_in(1):
        raise experiment.error("no layer trains in epoch 1. Unfreeze one from the start.", "model")
    rules = experiment.optimizer.by_weight([name for name, each in network.weights.items() if each.trainable])
    peak = max(rule.lr for rule in rules.values())
    if (floor := getattr(scheduler, "min_lr", 0)) > peak:
        raise scheduler.error(f"expected at most the optimizer's lr, {peak:g}, found {floor:g}.", "min_lr")

    batches = max(1, samples // experiment.data.batch_size)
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
    return [str(warning) for warning in warnings]


def _check_augmentations(experiment: Experiment, network: Network) -> None:
    pairing = [loss.type_name for loss in experiment.loss or [] if isinstance(loss, PairLoss)]
    for each in experiment.data.augment:
        if network.reads_ids:
            raise each.error(
                "the model's embedding reads the inputs as ids, which it would garble. Remove it."
            )
        if isinstance(each, Mixing) and pairing:
            raise each.error(f"{pairing[0]} needs one class for each sample, and a mix has two. Remove it.")
        if isinstance(each, Mixing) and experiment.data.batch_size == 1:
            raise each.error("it mixes the samples of a batch, which has only one. Raise data.batch_size.")
