"""Where in a config a bare name, such as `epochs` or `lr`, belongs."""

from dataclasses import dataclass

from cltrain.data.section import DataSection
from cltrain.data.sources import Source
from cltrain.experiment.config import Experiment
from cltrain.experiment.train_section import TrainSection
from cltrain.nn import Loss
from cltrain.optim.optimizers import Optimizer
from cltrain.optim.schedulers import Scheduler
from cltrain.spec.options import Options

_COMMON_NAMES = {"data": "source", "dataset": "source", "epoch": "epochs", "num_epochs": "epochs"}
_COMMON_NAMES |= {"batch": "batch_size", "bs": "batch_size", "wd": "weight_decay", "steps": "max_steps"}


@dataclass(frozen=True)
class Key:
    path: str
    is_switch: bool = False


def find_key(name: str) -> Key | None:
    if "." in name:
        return Key(name) if name.partition(".")[0] in Experiment.model_fields else None
    if name == "trials":
        return Key("sweep.trials")
    name = _COMMON_NAMES.get(name, name)
    holders: list[tuple[str, type[Options]]] = [
        *(("", Experiment), ("train.", TrainSection), ("data.", DataSection)),
        *(("optimizer.", each) for each in Optimizer.registered().values()),
        *(("scheduler.", each) for each in Scheduler.registered().values()),
        *(("loss.", each) for each in Loss.registered().values()),
        *(("data.source.", each) for each in Source.registered().values()),
    ]
    for prefix, options in holders:
        for meant in (name, options.aliases.get(name), options.hints.get(name)):
            if meant and (field := options.model_fields.get(meant)):
                takes_true = isinstance(field.default, bool) or meant in ("amp", "ema", "stream")
                return Key(prefix + meant, takes_true)
    return None
