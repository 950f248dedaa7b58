"""A netcl model file as a checkpoint."""

from pathlib import Path

from cltrain.checkpoint.format import Checkpoint
from cltrain.data.features.imported import Imported
from cltrain.data.schema import INPUT
from cltrain.inference.imported.models import imported_checkpoint, imported_input, rebuilt
from cltrain.interop.huggingface.preprocessing import Scaling
from cltrain.interop.netcl.files import read_model
from cltrain.interop.netcl.layers import Linear
from cltrain.interop.netcl.translate import TO_CHANNELS_LAST, translate_layers, translate_weights

_UNIT = Scaling(mean=(0,), std=(255,), words="scaled to 0..1, as by netcl's to_float")
_CIFAR = Scaling(
    mean=(125.307, 122.961, 113.8575),
    std=(51.5865, 50.847, 51.255),
    words="scaled to 0..1 and normalised as by netcl's filters for CIFAR-10",
)


def open_netcl(path: Path) -> Checkpoint:
    model = read_model(path)
    layers, weights, shape = translate_layers(model), translate_weights(model), model.shapes.input
    if len(shape) == 1:
        return imported_checkpoint(path, layers, weights, {INPUT: imported_input(shape)})
    if linear := next((layer for layer in model.layers if isinstance(layer, Linear)), None):
        # Images of several sizes fit the weights. This refuses the others.
        layers[layers.index("flatten")] = {"reshape": [linear.in_features]}
    scaling = (_CIFAR if shape == (3, 32, 32) else _UNIT) if shape[0] in (1, 3) else None
    images = imported_input(shape, True, free_axes=(1, 2)).model_copy(update={"scaling": scaling})
    return imported_checkpoint(path, [TO_CHANNELS_LAST, *layers], weights, {INPUT: images})


def taking_channels_last(path: Path, saved: Checkpoint) -> Checkpoint:
    """A netcl model without the layer that reorders its input, and any other model as it is."""
    images = saved.schema.features.get(INPUT)
    if not (
        isinstance(images, Imported) and images.channels_first and saved.config.model[0] == TO_CHANNELS_LAST
    ):
        return saved
    images = images.model_copy(update={"channels_first": False, "free_axes": ()})
    return rebuilt(path, saved, {INPUT: images.with_shape((*images.shape[1:], images.shape[0]))}, skip=1)
