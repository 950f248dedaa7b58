"""What must happen to each input of an ONNX file, and whether the caller or the file does it."""

from dataclasses import dataclass
from typing import Any

from cltrain.data.description import DataDescription
from cltrain.data.features import ArrayFeature, Feature
from cltrain.inference.export.onnx_file import input_names
from cltrain.inference.export.tokens import token_inputs
from cltrain.inference.imported.reader import imported_inputs, pictures_of
from cltrain.inference.loading import LoadedModel
from cltrain.interop.huggingface.preprocessing import Scaling

_CELLS = {
    "number": "the column's numbers, with NaN for a gap",
    "date": "seconds since 1970 in UTC, with NaN for a gap",
    "text": "the column's text without spaces around it, with an empty one for a gap",
}


@dataclass(frozen=True)
class Photos:
    """The steps from a photo to one input, as `predict` takes them."""

    resized: DataDescription
    size: tuple[int, ...]
    """The height and width of the resized photo's middle, which the model sees."""
    scaling: Scaling | None = None
    channels_first: bool = False

    @property
    def filter(self) -> str:
        return self.resized.decoding.interpolation or "bilinear"


def photo_inputs(model: LoadedModel) -> dict[str, Photos]:
    """By column."""
    schema, found = model.schema, {}
    for column, feature in schema.features.items():
        if imported := imported_inputs(schema).get(column):
            if len(schema.features) == 1 and (imported.scaling or imported.about.takes_images):
                size = feature.shape[1:] if imported.channels_first else feature.shape[:2]
                found[column] = Photos(pictures_of(schema), size, imported.scaling, imported.channels_first)
        elif isinstance(feature, ArrayFeature) and feature.about.takes_images:
            found[column] = Photos(schema.describe(column), feature.shape[:2])
    return found


def preprocessing(model: LoadedModel, raw_images: bool) -> dict[str, Any]:
    """By the file's input: the `values` that it takes, the caller's steps `before`, and those `inside`."""
    schema, photos, stated = model.schema, photo_inputs(model), {}
    for column, name in input_names(model).items():
        own = next(key for key, columns in schema.columns_of.items() if column in columns)
        inside = [step.to_config() for step in schema.transforms.get(own, ())]
        if column in photos:
            stated[name] = _of_photos(photos[column], raw_images, inside)
        elif tokens := token_inputs(schema).get(column):
            before = [{"tokenize": {"column": column, "length": schema.features[column].shape[0]}}]
            values = "the ids of the text's tokens", "1 for a token and 0 for padding"
            stated |= {
                x: {"values": y, "before": before, "inside": []} for x, y in zip(tokens, values, strict=True)
            }
        else:
            stated[name] = _of_values(schema.features[column], inside)
    return stated


def _of_values(feature: Feature, inside: list[Any]) -> dict[str, Any]:
    if feature.cell_type is None:
        return {"values": "samples as the training data holds them", "before": [], "inside": inside}
    if feature.onnx_type is None:  # ONNX cannot hold its encoding, so the caller gets all that it learned.
        return {"values": feature.summary(), "before": [{"encode": feature.to_stored()}], "inside": inside}
    return {"values": _CELLS[feature.cell_type], "before": [], "inside": [feature.to_config(), *inside]}


def _of_photos(photos: Photos, is_raw: bool, inside: list[Any]) -> dict[str, Any]:
    (*size, channels), decoding, scaling = photos.resized.input_shape, photos.resized.decoding, photos.scaling
    colours = {1: "grey", 3: "RGB"}.get(channels, f"{channels} bands")
    steps: list[Any] = []
    if decoding.value_range:
        steps.append({"rescale": {"from": decoding.value_range, "to": (0, 1), "clip": True}})
    mode = "cover" if decoding.resize == "crop" and decoding.interpolation else decoding.resize
    steps.append({"resize": {"size": size, "mode": mode, "filter": photos.filter, "antialias": True}})
    if tuple(size) != photos.size or mode == "cover":
        steps.append(
            {"center_crop": {"size": photos.size, "round": "even" if decoding.rounds_to_even else "down"}}
        )
    steps += ["reverse_channels"] * bool(scaling and scaling.bgr)
    if scaling and (any(scaling.mean) or set(scaling.std) != {1}):
        steps.append({"normalize": {"mean": scaling.mean, "std": scaling.std}})
    steps += ["channels_first"] * photos.channels_first
    values = "values as stored" if decoding.value_range else "pixels from 0 to 255"
    return {
        "values": f"upright photos (batch, height, width, channels), {colours}, {values}",
        "before": [] if is_raw else steps,
        "inside": [*steps, *inside] if is_raw else inside,
    }
