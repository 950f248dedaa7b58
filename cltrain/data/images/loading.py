"""From lists of image files to splits for training, and to chunks for prediction."""

import logging
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, groupby, islice, tee
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cltrain.data.arrays import Chunk, class_numbers, npy_chunks
from cltrain.data.description import DataDescription, Decoding, InputDescription, Interpolation, Resize
from cltrain.data.images.bands import value_range
from cltrain.data.images.cache import Decoded, RowCache, stamp
from cltrain.data.images.decode import (
    BrokenImage,
    Header,
    decode_all,
    read_header,
    read_image,
    read_pixels,
    read_range,
)
from cltrain.data.images.files import ImageFile, find_images, list_images
from cltrain.data.images.layouts import by_split, class_of, in_class_folders, without_masks
from cltrain.data.samples import Origins
from cltrain.data.splits import Split, TableRows
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_log = logging.getLogger(__name__)
LARGEST_INFERRED_SIDE = 224
_SURVEYED = 256
SKIP_ADVICE = ", or give the source 'skip_broken: true'"
_CHUNK_BYTES, _MOST_ROWS, _CHUNKS_AHEAD = 2**24, 1024, 16


def survey(files: Sequence[ImageFile]) -> list[Header]:
    """Of a few images from all over the list."""
    paths = [file.path for file in files[:: -(-len(files) // _SURVEYED)]]
    results = list(decode_all(read_header, paths))
    if headers := [result for result in results if isinstance(result, Header)]:
        return headers
    raise _unreadable([str(result) for result in decode_all(read_header, [file.path for file in files])], "")


def usual_size(
    headers: Sequence[Header], largest: int = LARGEST_INFERRED_SIDE, smallest: int = 1
) -> tuple[int, int]:
    """The images' usual proportions and area, with that kept between the squares of these two sides."""
    area = statistics.median_low(header.height * header.width for header in headers)
    if len({header[:2] for header in headers}) == 1 and smallest**2 <= area <= largest**2:
        return headers[0][:2]
    # The mean of the quartiles, so that upright and wide photos together give a square.
    aspects = np.percentile([math.log(each.width / each.height) for each in headers], [25, 75])
    side, stretch = min(max(math.sqrt(area), smallest), largest), math.exp(aspects.mean() / 2)
    sides = side / stretch, side * stretch
    step = 32 if min(sides) > 160 else 8 if min(sides) > 16 else 1  # Networks halve them several times.
    height, width = (max(1, round(each / step) * step) for each in sides)
    return height, width


def usual_channels(headers: Sequence[Header]) -> int:
    counts = [header.channels for header in headers]
    return max(counts) if set(counts) <= {1, 3} else statistics.mode(counts)


def fit_images(
    files: Sequence[ImageFile],
    size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    resize: Resize = "stretch",
    interpolation: Interpolation | None = None,
) -> InputDescription:
    """From the training images, where the arguments leave it open."""
    headers = survey(files)
    height, width = (size, size) if isinstance(size, int) else size or usual_size(headers)
    # A stray 16-bit file among photos does not make them measurements.
    is_deep = sum(header.is_deep for header in headers) > len(headers) / 10
    extremes = _value_range([x.path for x in files]) if is_deep else None
    images = Decoding(resize=resize, value_range=extremes, interpolation=interpolation)
    shape = height, width, channels or usual_channels(headers)
    return InputDescription(input_shape=shape, input_dtype=images.dtype, input_kind="image", images=images)


def _value_range(paths: Sequence[str]) -> tuple[float, float]:
    """The very extremes, since a rare bright spot may be what the model must find."""
    cache = RowCache((paths[0], "range"), (2,), "float64")
    ranges = cache.rows([*map(stamp, paths)], lambda path: np.array(read_range(path)), paths).rows
    low, high = value_range(np.append(ranges, np.nan))
    return (low, high) if low < high else (0, 1)


def load_images(
    root: Path, part: object, files: Sequence[ImageFile], shape: tuple[int, ...], decoding: Decoding
) -> Decoded:
    """`part` tells this list from the others under `root`, each of which has its own cache."""
    cache = RowCache((str(root.resolve()), part, decoding), shape, decoding.dtype)
    paths = [file.path for file in files]
    return cache.rows([*map(stamp, paths)], partial(read_pixels, shape=shape, decoding=decoding), paths)


def settle_broken(broken: Sequence[str], skip: bool, advice: str) -> None:
    """Names them all, in an error unless they are to be skipped."""
    if broken and not skip:
        raise _unreadable(broken, advice)
    if broken:
        _log.warning(
            "%s of the images cannot be read, and are skipped:%s", f"{len(broken):,}", _lines(broken)
        )


def _unreadable(broken: Sequence[str], advice: str) -> InputError:
    return InputError(
        f"{len(broken):,} of the images cannot be read. Mend or remove them{advice}:{_lines(broken)}"
    )


def _lines(broken: Sequence[str]) -> str:
    return "".join(f"\n  {line}" for line in broken)


class LabelledFiles(NamedTuple):
    """A split before its images are decoded."""

    files: Sequence[ImageFile]
    targets: Array | None
    labels: TableRows | None = None


def load_labelled(
    root: Path,
    parts: Mapping[str, LabelledFiles],
    description: DataDescription,
    skip: bool,
    advice: str = "",
    key: str = "",
) -> dict[str, Split]:
    """All splits are read before any broken file is reported, so that one error names them all."""
    shape, decoding = description.input_shape, description.decoding
    decoded = {
        name: load_images(root, (name, key), part.files, shape, decoding) for name, part in parts.items()
    }
    broken = [line for each in decoded.values() for line in each.broken]
    usable = bool(next(iter(decoded.values())).kept)
    settle_broken(broken, skip and usable, advice if usable else "")
    return {
        name: Split(
            decoded[name].rows,
            None if targets is None else targets[decoded[name].kept],
            labels and labels._replace(rows=labels.rows[decoded[name].kept]),
            Origins.of_files([files[item] for item in decoded[name].kept]),
        )
        for name, (files, targets, labels) in parts.items()
        if decoded[name].kept
    }


def part_to_score(root: Path, files: Sequence[ImageFile]) -> tuple[str, list[ImageFile]]:
    """All of a plain folder; of one with splits, test or else validation."""
    parts = by_split(files)
    name = next(name for name in ("test", "validation", "train") if name in parts)
    if len(parts) > 1:
        _log.info("Scoring the %s images of %s", name, root)
    return name, parts[name]


def labelled_folder(root: Path, description: DataDescription, skip: bool = False) -> Split:
    """A folder for each class, for a trained model."""
    name, files = part_to_score(root, without_masks(root, list_images(root)))
    targets = None
    if not description.target_is_input:
        if description.target_kind != "classes" or description.positions:
            raise InputError(
                f"{root}: folders give an image one class, but the model gives {description.summary()}."
            )
        if not any(file.folders for file in files):
            raise InputError(f"{root}: expected a folder for each class, found only loose images. Sort them.")
        files = in_class_folders(files)
        targets = class_numbers([class_of(file) for file in files], description.classes, root)
    return load_labelled(root, {name: LabelledFiles(files, targets)}, description, skip)[name]


def image_chunks(paths: Sequence[Path], description: DataDescription) -> Iterator[Chunk[Array]]:
    """A folder gives all the images under it. Arrays of pixels in .npy files may be among the paths."""
    if absent := [str(path) for path in paths if not path.exists()]:
        raise InputError(f"{', '.join(absent)}: expected an image or a folder, found nothing there.")
    parts: list[Iterator[Chunk[Array]]] = []
    for are_arrays, run in groupby(paths, lambda path: path.suffix.lower() == ".npy"):
        if are_arrays:
            parts += [npy_chunks(path, description) for path in run]
        else:
            files = [
                find_images(path) if path.is_dir() else [ImageFile(str(path), (), path.name)] for path in run
            ]
            parts.append(_decoded(chain.from_iterable(files), description))
    return chain.from_iterable(parts)


def _decoded(files: Iterator[ImageFile], description: DataDescription) -> Iterator[Chunk[Array]]:
    shape, decoding = description.input_shape, description.decoding
    outputs = math.prod(description.positions) * description.outputs * 4
    # A power of two, as batches are, so that few are padded.
    step = min(_MOST_ROWS, 1 << (_CHUNK_BYTES // max(math.prod(shape), outputs // 8) or 1).bit_length() - 1)
    files, to_decode = tee(files)
    # The next chunks are decoded while the device compiles and computes.
    decoded = decode_all(
        partial(read_image, shape=shape, decoding=decoding),
        (file.path for file in to_decode),
        _CHUNKS_AHEAD * step,
    )
    while part := list(islice(files, step)):
        results = list(islice(decoded, len(part)))
        read = [(file, *each) for file, each in zip(part, results, strict=True) if isinstance(each, tuple)]
        yield Chunk(
            names=[file.path for file, _, _ in read],
            inputs=np.array([pixels for _, pixels, _ in read], decoding.dtype),
            stems=[file.relative_stem for file, _, _ in read],
            sizes=[header[:2] for _, _, header in read],
            broken=[str(each) for each in results if isinstance(each, BrokenImage)],
        )
