"""`train.init_from`: which weights of an earlier model a new one starts from."""

import logging
from collections.abc import Iterable

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.description import DataDescription
from cltrain.data.tables.encoding import TableEncoding
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.experiment.pipeline import build_pipeline
from cltrain.experiment.train_section import TrainSection
from cltrain.inference.model import Model
from cltrain.nn.losses.embedding import PairLoss
from cltrain.nn.network import Network
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)


def read_origin(train: TrainSection) -> Checkpoint:
    if train.init_from and train.init_from.suffix.lower() == ".safetensors":
        advice = "PyTorch's weights go to a block, as in '- resnet18: {weights: FILE}'."
        raise train.error(
            f"expected a run folder or a model file, found weights alone. {advice}", "init_from"
        )
    try:
        return Model.load(train.init_from, "numpy").checkpoint
    except InputError as error:
        raise train.error(str(error), "init_from") from None


def carried_weights(
    train: TrainSection, origin: Checkpoint, network: Network, description: DataDescription
) -> dict[str, Array]:
    """Tells of every weight on either side that finds no partner. One of another shape is an error."""
    old, new = dict(origin.weights), network.shapes
    set_aside = _old_head(origin, network, description)
    old = {name: array for name, array in old.items() if name not in set_aside}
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
        advice = "Give the layers the same 'name' and size."
        if origin.description.imported and origin.experiment.kept.contents:
            advice = "To train an ONNX file further, make it a layer: '- onnx: {path, output}'."
        raise train.error(f"{message}\n  {advice}", "init_from")

    _log.info("Starting from %s: %s of %s weights.", train.init_from, len(carried), len(new))
    pretrained = tuple(each.prefix for each in network.backbones)
    fresh = [name for name in new if name not in carried and not name.startswith(pretrained)]
    new_head = _head(network) if set_aside else []
    if origin.description.table and description.table:
        _tell_of_columns(train, origin.description.table, description.table)
    if set_aside:
        _log.info("Its head, %s, is left behind.", listed(_layers(set_aside)))
    if missing := [name for name in fresh if name not in new_head]:
        _log.warning(
            "%s", train.error(f"it lacks these, which start afresh: {listed(missing)}.", "init_from")
        )
    if unused := [name for name in old if name not in new]:
        _log.warning("%s", train.error(f"no layer here takes its {listed(unused)}.", "init_from"))
    return carried


def _tell_of_columns(train: TrainSection, old: TableEncoding, new: TableEncoding) -> None:
    if new.has_columns_of(old):
        _log.info("Its scaling, categories and vocabulary are kept.")
    else:
        theirs = listed([f"{column.name} ({column.kind})" for column in old.columns])
        message = f"its first layer learned from other columns, so its weights mean little here: {theirs}."
        _log.warning("%s", train.error(message, "init_from"))


def _old_head(origin: Checkpoint, network: Network, description: DataDescription) -> list[str]:
    """Its weights, unless they can serve the new model."""
    old = build_pipeline(origin.experiment, origin.description, origin.transforms)
    head, shapes = _head(old.network), network.shapes
    if any(shapes.get(name) != origin.weights[name].shape for name in head):
        return head
    embeds = all(isinstance(loss, PairLoss) for loss in old.objective.losses)
    repurposed = head == _head(network) and _meaning(origin.description) != _meaning(description)
    if origin.description.imported and all(map(str.isdigit, origin.description.classes)):
        repurposed = False  # Its file does not say what the outputs mean.
    return head if repurposed and not embeds else []


def _head(network: Network) -> list[str]:
    """The weights from the last kernel on."""
    names = list(network.weights)
    kernels = [index for index, name in enumerate(names) if name.endswith("/kernel")]
    return names[kernels[-1] :] if kernels else []


def _meaning(description: DataDescription) -> tuple[object, ...]:
    """Of a model's outputs."""
    return description.task, description.classes, description.columns, description.target_is_input


def _layers(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(name.partition("/")[0] for name in names))
