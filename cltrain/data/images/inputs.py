"""Images and folders that a user gives for prediction."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np

from cltrain.data.description import DataDescription
from cltrain.data.images.decode import BrokenImage, read_image
from cltrain.data.images.files import ImageFile, no_images, walk_images
from cltrain.data.images.parallel import decode_all
from cltrain.data.inputs import Chunk, npy_chunks
from cltrain.errors import InputError

_CHUNK_BYTES, _MOST_ROWS = 2**24, 1024


def image_chunks(paths: Sequence[Path], description: DataDescription) -> Iterator[Chunk]:
    """A folder gives all the images under it. Arrays of pixels in .npy files may be among the paths."""
    if absent := [str(path) for path in paths if not path.exists()]:
        raise InputError(f"{', '.join(absent)}: expected an image or a folder, found nothing there.")
    parts: list[Iterator[Chunk]] = []
    for are_arrays, run in groupby(paths, lambda path: path.suffix.lower() == ".npy"):
        if are_arrays:
            parts += [npy_chunks(path, description) for path in run]
        else:
            parts.append(_decoded(chain.from_iterable(map(_files_of, list(run))), description))
    return chain.from_iterable(parts)


def _files_of(path: Path) -> Iterator[ImageFile]:
    files = walk_images(path) if path.is_dir() else iter([ImageFile(str(path), (), path.name)])
    if (first := next(files, None)) is None:
        raise no_images(path)
    return chain([first], files)


def _decoded(files: Iterator[ImageFile], description: DataDescription) -> Iterator[Chunk]:
    shape, crop = description.input_shape, description.crops
    outputs = math.prod(description.positions) * description.outputs * 4
    # A power of two, as batches are, so that few are padded.
    step = min(_MOST_ROWS, 1 << (_CHUNK_BYTES // max(math.prod(shape), outputs // 8) or 1).bit_length() - 1)
    while part := list(islice(files, step)):
        results = list(decode_all(lambda file: read_image(file.path, shape, crop), part))
        read = [(file, *each) for file, each in zip(part, results, strict=True) if isinstance(each, tuple)]
        yield Chunk(
            names=[file.path for file, _, _ in read],
            inputs=np.array([pixels for _, pixels, _ in read], np.uint8),
            stems=[file.relative_stem for file, _, _ in read],
            sizes=[header[:2] for _, _, header in read],
            broken=[str(each) for each in results if isinstance(each, BrokenImage)],
        )
