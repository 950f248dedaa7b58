"""Users' samples, brought into the layout and the scale that an imported model takes."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.data.arrays import SPLIT_SUFFIXES, Chunk, as_samples, as_targets, chunks_from, read_npy
from cltrain.data.description import DataDescription, Decoding, Resize
from cltrain.data.features import Imported
from cltrain.data.images.files import list_images
from cltrain.data.images.layouts import by_split, class_of
from cltrain.data.images.loading import image_chunks, labelled_folder
from cltrain.data.samples import Arrays, Samples
from cltrain.data.schema import INPUT, Schema
from cltrain.data.sources.base import Reader
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError
from cltrain.formats.arrays import read_arrays
from cltrain.inference.imported.models import UNLABELLED
from cltrain.spec.problems import listed

_CONTAINERS = (".npz", ".h5", ".hdf5")

_log = logging.getLogger(__name__)


def imported_inputs(schema: Schema) -> dict[str, Imported]:
    return {name: each for name, each in schema.features.items() if isinstance(each, Imported)}


def sized_inputs(given: Any, schema: Schema) -> dict[str, Imported]:
    """The inputs, with any free sizes taken from the arrays in a file or from Python."""
    inputs = imported_inputs(schema)
    if isinstance(given, Path) and not (given.is_file() and given.suffix.lower() in (".npy", *_CONTAINERS)):
        return inputs
    for name, array in _by_input(given, schema).items():
        if (feature := inputs.get(name)) is None:
            continue
        own, found = feature.shape, tuple(getattr(array, "shape", ()))[-len(feature.shape) :]
        layouts = [found, (*found[-1:], *found[:-1])] if feature.channels_first else [found]
        for shape in layouts if len(found) == len(own) and all(found) else ():
            if all(axis in feature.free_axes or n == own[axis] for axis, n in enumerate(shape)):
                inputs[name] = feature.with_shape(shape)
                break
    return inputs


class ImportedReader(Reader):
    """Arrays are taken as they are, in the file's layout or channels-last. Several inputs come by name."""

    def __init__(self, path: Path):
        self._path = path

    def read_values(self, values: Any, schema: Schema, source: str = "predict") -> Arrays:
        return _samples(_by_input(values, schema), schema, source)

    def read_chunks(self, paths: Sequence[Path], schema: Schema) -> Iterator[Chunk[Arrays]]:
        parts: list[Iterator[Chunk[Arrays]]] = []
        for are_images, run in groupby(paths, lambda path: _holds_images(path, schema)):
            if are_images:
                chunks: Iterator[Chunk[Any]] = image_chunks(list(run), pictures := self._pictures(schema))
                parts.append(
                    replace(x, inputs=_scaled(x.inputs, schema, pictures)) if x.names else x for x in chunks
                )
            else:
                parts += [chunks_from(path, self.read_values(path, schema, str(path))) for path in run]
        return chain.from_iterable(parts)

    def read_samples(self, path: Path, schema: Schema) -> Samples[Array]:
        """Class folders and the array `y` hold the first output's targets."""
        first, target = next(iter(schema.targets.items()))
        if path.is_dir() and _holds_images(path, schema):
            pictures = self._pictures(schema)
            if target.classes == UNLABELLED:
                files = chain.from_iterable(by_split(list_images(path)).values())
                classes = tuple({class_of(file): None for file in files if file.folders})
                pictures = pictures.model_copy(update={"classes": classes})
            split = labelled_folder(path, pictures)
            inputs = _scaled(split.inputs[:], schema, pictures)
            targets = {first: inputs[INPUT] if split.targets is None else split.targets}
            return Samples(inputs, targets, {}, split.origins)
        if path.is_dir():
            raise InputError(
                f"{path}: expected an .npz or HDF5 file with the arrays x and y, found a folder."
            )
        given, named = _from_container(path, schema, with_targets=True)
        inputs = {
            name: np.ascontiguousarray(x, np.uint8 if x.dtype == np.uint8 else np.float32)
            for name, x in _samples(given, schema, str(path)).items()
        }
        if target.target_is_input:
            return Samples(inputs, {first: inputs[INPUT]})
        if not named:
            others = f", or under the names {', '.join(schema.targets)}" * (len(schema.targets) > 1)
            raise InputError(f"{path}: expected the targets as the array y{others}, found none.")
        count = len(next(iter(inputs.values())))
        return Samples(
            inputs, {k: as_targets(y, count, schema.targets[k], f"{path}: {k}") for k, y in named.items()}
        )

    def _pictures(self, schema: Schema) -> DataDescription:
        scaling = imported_inputs(schema)[INPUT].scaling
        if scaling and scaling.words:
            _log.warning(
                "%s does not say how images become its input, so they are %s. "
                "If it was trained otherwise, put its preprocessor_config.json beside it, or give an array.",
                *(self._path, scaling.words),
            )
        return pictures_of(schema)


def pictures_of(schema: Schema) -> DataDescription:
    """What image files are resized to, before the crop and the scaling."""
    scaling, about = imported_inputs(schema)[INPUT].scaling, _channels_last(schema, INPUT)
    (height, width, channels), crop = about.input_shape, scaling.crop if scaling else (1, 1)
    shape = (max(height, int(height / crop[0] + 1e-6)), max(width, int(width / crop[1] + 1e-6)), channels)
    changes: dict[str, Any] = {"input_shape": shape, "input_dtype": "uint8", "input_kind": "image"}
    if scaling and not scaling.words:
        resize: Resize = "stretch" if scaling.stretch else "crop"
        changes["images"] = Decoding(
            resize=resize,
            interpolation=scaling.interpolation,
            cropped=(height, width),
            rounds_to_even=scaling.rounds_to_even,
        )
    return about.model_copy(update=changes)


def _input_names(names: Collection[str], schema: Schema) -> dict[str, str]:
    """By input, the name of its array. The only input takes the only array, or else `x_test` or `x`."""
    if len(schema.features) > 1:
        return {name: name for name in schema.features if name in names}
    spelled = {str(name).lower(): name for name in names}
    usual = [spelled[x] for x in (*(f"x{each}" for each in SPLIT_SUFFIXES), INPUT) if x in spelled]
    return dict(zip([INPUT], names if len(names) == 1 else usual, strict=False))


def _by_input(given: Any, schema: Schema) -> Arrays:
    if isinstance(given, Path) and given.suffix.lower() in _CONTAINERS:
        return _from_container(given, schema, with_targets=False)[0]
    if not isinstance(given, Mapping):
        return {INPUT: read_npy(given) if isinstance(given, Path) else given}
    return {name: given[key] for name, key in _input_names(given, schema).items()}


def _from_container(path: Path, schema: Schema, with_targets: bool) -> tuple[Arrays, Arrays]:
    """The arrays of an .npz or HDF5 file, by input and by output."""
    names = read_arrays(path, lambda name: False)[1]
    inputs = _input_names(names, schema)
    targets = {name: name for name in schema.targets if name in names and len(schema.targets) > 1}
    if targets.keys() <= {"y"}:
        x = inputs.get(INPUT, "").lower()
        y = f"y{x[1:]}" if x.startswith("x") else "y"
        targets = {next(iter(schema.targets)): name for name in names if name.lower() == y}
    targets = targets if with_targets else {}
    arrays = read_arrays(path, {*inputs.values(), *targets.values()}.__contains__)[0]
    return {k: arrays[name] for k, name in inputs.items()}, {k: arrays[name] for k, name in targets.items()}


def _samples(given: Arrays, schema: Schema, source: str) -> Arrays:
    """Checked, and in the file's layout."""
    features, arrays = imported_inputs(schema), {}
    if lacking := [name for name in features if name not in given]:
        wanted = (
            f"an array for each of the inputs {listed([*features])}" if len(features) > 1 else "the array x"
        )
        raise InputError(
            f"{source}: expected {wanted}, under its name in a dict or an .npz file, "
            f"found none for {listed(lacking)}."
        )
    for name, feature in features.items():
        shape, rank = getattr(given[name], "shape", ()), len(feature.shape)
        label, last = source if name == INPUT else f"{source}: {name}", _channels_last(schema, name)
        if shape[-rank:] != feature.shape and last.input_shape in (shape[-rank:], (*shape[1 - rank :], 1)):
            arrays[name] = _moved(feature, as_samples(given[name], last, label))
        else:
            arrays[name] = as_samples(given[name], schema.describe(name), label)
    if len(counts := {len(each) for each in arrays.values()}) > 1:
        raise InputError(f"{source}: expected as many samples in each input, found {sorted(counts)}.")
    return arrays


def _holds_images(path: Path, schema: Schema) -> bool:
    feature = imported_inputs(schema).get(INPUT)
    takes_images = feature and len(schema.features) == 1 and (feature.scaling or feature.about.takes_images)
    return bool(takes_images) and path.suffix.lower() not in (".npy", *_CONTAINERS)


def _channels_last(schema: Schema, name: str) -> DataDescription:
    about, is_first = schema.describe(name), imported_inputs(schema)[name].channels_first
    shape = about.input_shape
    return about.model_copy(update={"input_shape": (*shape[1:], shape[0])}) if is_first else about


def _moved(feature: Imported, samples: Array) -> Array:
    return np.moveaxis(samples, -1, 1) if feature.channels_first else samples


def _scaled(pixels: Array, schema: Schema, pictures: DataDescription) -> dict[str, Array]:
    feature = imported_inputs(schema)[INPUT]
    if scaling := feature.scaling:
        height, width = feature.shape[1:] if feature.channels_first else feature.shape[:2]
        top, left = map(pictures.decoding.margin, pixels.shape[1:3], (height, width))
        pixels = pixels[:, top : top + height, left : left + width, :: -1 if scaling.bgr else 1]
        if feature.about.input_dtype != "uint8":  # Otherwise the model scales them itself.
            # As whole rows, since NumPy is slow along an axis of three colours.
            mean, std = (
                _moved(feature, np.full((1, 1, *pixels.shape[2:]), x, np.float32)).copy()
                for x in (scaling.mean, scaling.std)
            )
            values = np.array(_moved(feature, pixels), np.float32, order="C")
            return {INPUT: np.divide(np.subtract(values, mean, values), std, values)}
    return {INPUT: np.ascontiguousarray(_moved(feature, pixels))}
