"""`train.init_from`: which weights of an earlier model a new one starts from."""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.description import Target
from cltrain.data.schema import Schema
from cltrain.engine.graph.dtypes import Array
from cltrain.engine.graph.traversal import topological
from cltrain.errors import InputError
from cltrain.experiment.config import Experiment
from cltrain.experiment.dataset import inherited_features
from cltrain.experiment.factory import build_pipeline
from cltrain.experiment.pipeline import Pipeline
from cltrain.experiment.train_section import TrainSection
from cltrain.inference.evaluation import load_splits
from cltrain.inference.loading import load_model
from cltrain.nn.building.lora import is_adapter, merged_weights
from cltrain.nn.initializers import glorot_uniform
from cltrain.nn.losses.embedding import PairLoss
from cltrain.nn.network import Network
from cltrain.spec.problems import listed
from cltrain.tasks.base import logits

_log = logging.getLogger(__name__)
_LINEAR = {"matmul", "conv", "add", "mul", "sum", "reshape", "broadcast", "roundable", "composite"}


def read_origin(train: TrainSection) -> Checkpoint:
    if train.init_from and train.init_from.suffix.lower() == ".safetensors":
        advice = "PyTorch's weights go to a block, as in '- resnet18: {weights: FILE}'."
        raise train.error(
            f"expected a run folder or a model file, found weights alone. {advice}", "init_from"
        )
    try:
        model = load_model(train.init_from)
    except InputError as error:
        raise train.error(str(error), "init_from") from None
    if (
        model.experiment and not model.checkpoint.digests
    ):  # In format 1, only its data tells what it trained on.
        with suppress(InputError, OSError):
            return replace(model.checkpoint, digests=load_splits(model)[1].digests)
    return model.checkpoint


def carried_weights(train: TrainSection, origin: Checkpoint, pipeline: Pipeline) -> dict[str, Array]:
    """Tells of every weight on either side that finds no partner. One of another shape is an error."""
    network, new, set_aside = pipeline.network, pipeline.network.shapes, _old_heads(origin, pipeline)
    old = {name: x for name, x in merged_weights(origin.weights, new).items() if name not in set_aside}
    carried = {name: array for name, array in old.items() if name in new}
    if misshapen := [
        f"{name} is {array.shape} there and {new[name]} here"
        for name, array in carried.items()
        if array.shape != new[name]
    ]:
        advice = "Make the layers agree, or give those that should start afresh another 'name'."
        raise train.error(f"some weights have another shape: {listed(misshapen)}.\n  {advice}", "init_from")
    if not carried:
        theirs, ours = (listed(_layers(names)) for names in (origin.weights, new))
        message = f"no weights match. Its layers are: {theirs}.\n  This model's are: {ours}."
        advice = (
            "Give the layers the same 'name' and size." if old else "Its head is for another target or shape."
        )
        if origin.assets.contents and not isinstance(origin.config, Experiment):
            advice = "To train an ONNX file further, make it a layer: '- onnx: {path, output}'."
        raise train.error(f"{message}\n  {advice}", "init_from")

    _log.info("Starting from %s: %s of %s weights.", train.init_from, len(carried), len(new))
    pretrained = tuple(each.prefix for each in network.backbones)
    fresh = [
        name for name in network.single.weights if name not in carried and not name.startswith(pretrained)
    ]
    new_head = [name for output in network.heads for name in head_weights(network, output) if set_aside]
    if origin.schema.dialect and pipeline.schema.dialect:
        _tell_of_columns(train, origin.schema, pipeline.schema)
    if set_aside:
        _log.info("Its head, %s, is left behind.", listed(_layers(set_aside)))
    if missing := [name for name in fresh if name not in new_head]:
        _log.warning(
            "%s", train.error(f"it lacks these, which start afresh: {listed(missing)}.", "init_from")
        )
    if unused := [name for name in old if name not in new]:
        _log.warning("%s", train.error(f"no layer here takes its {listed(unused)}.", "init_from"))
    return carried


def _tell_of_columns(train: TrainSection, old: Schema, new: Schema) -> None:
    if inherited_features(new, old):
        _log.info("Its scaling, categories and vocabulary are kept.")
    else:
        theirs = listed([f"{name} ({feature.type_name})" for name, feature in old.features.items()])
        message = f"its first layer learned from other columns, so its weights mean little here: {theirs}."
        _log.warning("%s", train.error(message, "init_from"))


def _old_heads(origin: Checkpoint, new: Pipeline) -> list[str]:
    """Their weights, unless they can serve the new model."""
    old, shapes, set_aside = (
        build_pipeline(origin.config, origin.schema, origin.assets),
        new.network.shapes,
        [],
    )
    meanings = {
        tuple(head_weights(new.network, name)): _meaning(task.target) for name, task in new.tasks.items()
    }
    for output, task in old.tasks.items():
        head, meaning = head_weights(old.network, output), _meaning(task.target)
        embeds = all(isinstance(loss, PairLoss) for loss in task.losses)
        # Another program's file may not say what its outputs mean.
        is_unnamed = not isinstance(origin.config, Experiment) and all(map(str.isdigit, task.target.classes))
        repurposed = meanings.get(tuple(head), meaning) != meaning and not (embeds or is_unnamed)
        if repurposed or any(shapes.get(name) != origin.weights[name].shape for name in head):
            set_aside += [x for x in origin.weights if re.sub(r"/fold\d+/", "/", x) in head]
    return set_aside


def zero_heads(pipeline: Pipeline) -> dict[str, Array]:
    """First kernels for new heads on learned features, which random ones would drown for some epochs.

    Not for those that name an initializer, or could not leave zero: an embedding, or one before a ReLU.
    """
    network, zeros = pipeline.network, {}
    for output, task in pipeline.tasks.items():
        for name in head_weights(network, output)[:1]:
            weight, after = network.weights[name], dict[int, str]()
            for node in topological([logits(network.heads[output].output)]):
                if node.attrs.get("name") == name or any(id(each) in after for each in node.inputs):
                    after[id(node)] = node.op
            can_learn = (
                weight.trainable and not task.compares_samples and {*after.values()} <= {"input", *_LINEAR}
            )
            if can_learn and weight.initializer is glorot_uniform:
                zeros[name] = np.zeros(weight.shape, np.float32)
    return zeros


def head_weights(network: Network, output: str) -> list[str]:
    """The weights from this output's last kernel on."""
    read = {node.attrs["name"] for node in topological([network.heads[output].output]) if node.op == "input"}
    names = [name for name in network.weights if name in read and not is_adapter(name)]
    kernels = [index for index, name in enumerate(names) if name.endswith("/kernel")]
    return names[kernels[-1] :] if kernels else []


def _meaning(target: Target) -> tuple[object, ...]:
    return target.task, target.classes, target.columns, target.target_is_input


def _layers(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.partition("/")[0] for name in names))
