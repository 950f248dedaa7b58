"""Users' samples, brought into the layout and the scale that an imported model takes."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.data.arrays import (
    SPLIT_SUFFIXES,
    Chunk,
    as_samples,
    as_targets,
    chunks_from,
    labelled_arrays,
    read_npy,
)
from cltrain.data.description import DataDescription
from cltrain.data.features import Imported
from cltrain.data.images.loading import image_chunks, labelled_folder
from cltrain.data.samples import Arrays, Samples
from cltrain.data.schema import INPUT, Schema
from cltrain.data.sources.base import Reader
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError
from cltrain.formats.arrays import read_arrays

_CONTAINERS = (".npz", ".h5", ".hdf5")

_log = logging.getLogger(__name__)


def imported_inputs(schema: Schema) -> dict[str, Imported]:
    return {name: each for name, each in schema.features.items() if isinstance(each, Imported)}


def shape_for(feature: Imported, found: Shape) -> Shape:
    """The sample shape to run at, for an array of this shape."""
    own, given = feature.shape, found[-len(feature.shape) :]
    moved = [(*given[-1:], *given[:-1])] if feature.channels_first else []
    for sample in (given, *moved) if len(given) == len(own) and all(given) else ():
        if all(axis in feature.free_axes or n == own[axis] for axis, n in enumerate(sample)):
            return sample
    return own


def given_shapes(given: Any, schema: Schema) -> dict[str, Shape]:
    """By input, the shapes of the arrays in a file or from Python, as far as there are any."""
    if isinstance(given, Path):
        suffix = given.suffix.lower() if given.is_file() else ""
        if suffix == ".npy":
            given = read_npy(given)
        elif suffix in _CONTAINERS:
            arrays = read_arrays(given, lambda name: name in schema.features or name.lower().startswith("x"))[
                0
            ]
            names = {name.lower(): name for name in arrays}
            x = next((names[f"x{each}"] for each in SPLIT_SUFFIXES if f"x{each}" in names), None)
            given = arrays[x] if x and INPUT in schema.features else arrays
    named = given if isinstance(given, Mapping) else {INPUT: given}
    return {name: tuple(getattr(named[name], "shape", ())) for name in schema.features if name in named}


class ImportedReader(Reader):
    """Arrays are taken as they are, in the file's layout or channels-last. Several inputs come by name."""

    def __init__(self, path: Path):
        self._path = path

    def read_values(self, values: Any, schema: Schema, source: str = "predict") -> Arrays:
        features = imported_inputs(schema)
        if not isinstance(values, Mapping):
            values = {INPUT: values}
        elif len(features) == len(values) == 1:
            values = {INPUT: next(iter(values.values()))}
        if not features.keys() <= values.keys():
            raise InputError(
                f"{source}: expected an array for each of the inputs {', '.join(features)}, under its name "
                f"in a dict or an .npz file, found {', '.join(map(str, values)) or 'none'}."
            )
        arrays = {}
        for name, feature in features.items():
            shape, label = (
                getattr(values[name], "shape", ()),
                source if name == INPUT else f"{source}: {name}",
            )
            own, last = feature.shape, _channels_last(schema, name)
            if shape[-len(own) :] != own and last.input_shape in (
                shape[-len(own) :],
                (*shape[1 - len(own) :], 1),
            ):
                arrays[name] = _moved(feature, as_samples(values[name], last, label))
            else:
                arrays[name] = as_samples(values[name], schema.describe(name), label)
        if len(counts := {len(each) for each in arrays.values()}) > 1:
            raise InputError(f"{source}: expected as many samples in each input, found {sorted(counts)}.")
        return arrays

    def read_chunks(self, paths: Sequence[Path], schema: Schema) -> Iterator[Chunk[Arrays]]:
        parts: list[Iterator[Chunk[Arrays]]] = []
        for are_images, run in groupby(paths, lambda path: _holds_images(path, schema)):
            if are_images:
                chunks: Iterator[Chunk[Any]] = image_chunks(list(run), self._pictures(schema))
                parts.append(replace(x, inputs=_scaled(x.inputs, schema)) if x.names else x for x in chunks)
            else:
                parts += [
                    chunks_from(path, self.read_values(_arrays(path), schema, str(path))) for path in run
                ]
        return chain.from_iterable(parts)

    def read_samples(self, path: Path, schema: Schema) -> Samples[Array]:
        """A lone target is the first output's."""
        first, features = next(iter(schema.targets)), imported_inputs(schema)
        if path.is_dir() and _holds_images(path, schema):
            split = labelled_folder(path, self._pictures(schema))
            inputs = _scaled(split.inputs[:], schema)
        elif len(features) > 1 or (len(schema.targets) > 1 and _has_named_targets(path, schema)):
            return self._named_samples(path, schema)
        else:
            try:
                split = labelled_arrays(path, schema.describe())
                inputs = {INPUT: split.inputs}
            except InputError as error:
                try:
                    split = labelled_arrays(path, _channels_last(schema, INPUT))
                except InputError:
                    raise error from None
                inputs = {INPUT: np.ascontiguousarray(_moved(features[INPUT], split.inputs))}
        return Samples(
            inputs, {first: inputs[INPUT] if split.targets is None else split.targets}, {}, split.origins
        )

    def _named_samples(self, path: Path, schema: Schema) -> Samples[Array]:
        arrays = read_arrays(path, lambda name: True)[0]
        given = arrays if len(schema.features) > 1 else {INPUT: arrays.get("x", arrays.get(INPUT))}
        inputs = {
            name: np.asarray(x, np.float32) for name, x in self.read_values(given, schema, str(path)).items()
        }
        named = {name: name for name in schema.targets if name in arrays} or {next(iter(schema.targets)): "y"}
        if not arrays.keys() >= set(named.values()):
            raise InputError(
                f"{path}: expected the targets as y, or under the names {', '.join(schema.targets)}."
            )
        count = len(next(iter(inputs.values())))
        return Samples(
            inputs,
            {k: as_targets(arrays[x], count, schema.targets[k], f"{path}: {x}") for k, x in named.items()},
        )

    def _pictures(self, schema: Schema) -> DataDescription:
        if scaling := imported_inputs(schema)[INPUT].scaling:
            _log.warning(
                "%s does not say how images become its input, so they are %s. "
                "If it was trained otherwise, prepare them yourself and give an array.",
                *(self._path, scaling.words),
            )
        return _channels_last(schema, INPUT).model_copy(
            update={"input_dtype": "uint8", "input_kind": "image"}
        )


def _arrays(path: Path) -> Any:
    return read_arrays(path, lambda name: True)[0] if path.suffix.lower() in _CONTAINERS else read_npy(path)


def _has_named_targets(path: Path, schema: Schema) -> bool:
    return path.is_file() and not schema.targets.keys().isdisjoint(
        set(read_arrays(path, lambda name: False)[1]) - {"y"}
    )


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


def _scaled(pixels: Array, schema: Schema) -> dict[str, Array]:
    feature = imported_inputs(schema)[INPUT]
    if scaling := feature.scaling:
        pixels = (pixels - np.array(scaling.mean, np.float32)) / np.array(scaling.std, np.float32)
    return {INPUT: np.ascontiguousarray(_moved(feature, pixels))}
