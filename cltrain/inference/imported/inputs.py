"""Users' samples, brought into the layout and the scale that an imported model takes."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.data.imported import Imported
from cltrain.data.inputs import Chunk, as_samples, npy_chunks, read_npy
from cltrain.data.labelled import labelled_arrays
from cltrain.data.splits import Split
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.errors import InputError

_log = logging.getLogger(__name__)


class ImportedInputs:
    """Stands in for a source. Arrays are taken as they are, in the file's layout or channels-last."""

    def __init__(self, path: Path, description: DataDescription, about: Imported):
        self._path, self._own, self._about = path, description, about
        shape = description.input_shape
        last = (*shape[1:], shape[0]) if about.channels_first else shape
        self._last = description.model_copy(update={"input_shape": last})

    def shape_for(self, found: Shape) -> Shape:
        """The sample shape to run at, for an array of this shape."""
        own, free = self._own.input_shape, self._about.free_axes
        given = found[-len(own) :]
        moved = [(*given[-1:], *given[:-1])] if self._about.channels_first else []
        for sample in (given, *moved) if len(given) == len(own) and all(given) else ():
            if all(axis in free or n == own[axis] for axis, n in enumerate(sample)):
                return sample
        return own

    def samples(self, values: Any, source: str) -> Array:
        shape = getattr(values, "shape", ())
        if self._is_channels_last(shape):
            return self._moved(as_samples(values, self._last, source))
        return as_samples(values, self._own, source)

    def read_inputs(self, paths: Sequence[Path], description: DataDescription) -> Iterator[Chunk]:
        parts: list[Iterator[Chunk]] = []
        for are_images, run in groupby(paths, self._holds_images):
            files = list(run)
            parts += [self._images(files)] if are_images else map(self._array, files)
        return chain.from_iterable(parts)

    def read_labelled(self, path: Path, description: DataDescription) -> Split:
        if path.is_dir() and self._holds_images(path):
            from cltrain.data.images.loading import labelled_folder

            split = labelled_folder(path, self._pictures())
            return Split(self._scaled(split.inputs[:]), split.targets)
        try:
            return labelled_arrays(path, self._own)
        except InputError as error:
            try:
                split = labelled_arrays(path, self._last)
            except InputError:
                raise error from None
            return Split(np.ascontiguousarray(self._moved(split.inputs)), split.targets)

    def _holds_images(self, path: Path) -> bool:
        return self._about.scaling is not None and path.suffix.lower() != ".npy"

    def _is_channels_last(self, shape: Shape) -> bool:
        own, last = self._own.input_shape, self._last.input_shape
        return shape[-len(own) :] != own and last in (shape[-len(own) :], (*shape[1 - len(own) :], 1))

    def _moved(self, samples: Array) -> Array:
        return np.moveaxis(samples, -1, 1) if self._about.channels_first else samples

    def _array(self, path: Path) -> Iterator[Chunk]:
        if not self._is_channels_last(read_npy(path).shape):
            return npy_chunks(path, self._own)
        return (replace(each, inputs=self._moved(each.inputs)) for each in npy_chunks(path, self._last))

    def _pictures(self) -> DataDescription:
        assert self._about.scaling is not None
        _log.warning(
            "%s does not say how images become its input, so they are %s. "
            "If it was trained otherwise, prepare them yourself and give an array.",
            *(self._path, self._about.scaling.words),
        )
        return self._last.model_copy(update={"input_dtype": "uint8", "input_kind": "image"})

    def _images(self, paths: Sequence[Path]) -> Iterator[Chunk]:
        from cltrain.data.images.loading import image_chunks

        chunks = image_chunks(paths, self._pictures())
        return (replace(each, inputs=self._scaled(each.inputs)) if each.names else each for each in chunks)

    def _scaled(self, pixels: Array) -> Array:
        assert self._about.scaling is not None
        mean, std = (
            np.array(each, np.float32) for each in (self._about.scaling.mean, self._about.scaling.std)
        )
        return np.ascontiguousarray(self._moved((pixels - mean) / std))
