"""From a file to the pixels that a viewer shows, at a model's size."""

from __future__ import annotations

import io
import math
import os
import stat
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from cltrain.data.description import Decoding
from cltrain.data.images.bands import Bands, open_bands, scaled, value_range, with_channels
from cltrain.data.images.files import UNREADABLE_SUFFIXES
from cltrain.engine.graph.dtypes import Array
from cltrain.processes import can_send, some_workers
from cltrain.threads import in_parallel, thread_count

MOST_PIXELS = 2**28
"""A phone's 200 megapixels fit."""
_TOO_LARGE = f"it has over {MOST_PIXELS:,} pixels, which is the limit. Scale it down, or cut it into tiles"
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000", "HEIF")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_QUARTER_TURNS = (5, 6, 7, 8)
_UPRIGHT = dict(zip(range(2, 9), map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), strict=True))
"""What undoes each EXIF orientation."""
Item = TypeVar("Item")
Result = TypeVar("Result")
_ITEMS_TIMED, _ITEMS_A_TASK = 64, 4
_WORTH_A_THREAD_SECONDS, _WORTH_PROCESSES_SECONDS, _TASK_SECONDS = 4e-4, 2.0, 0.02
_FEWEST_PROCESSES = 4


class BrokenImage(Exception):
    """Its message is the file and the reason."""


class Header(NamedTuple):
    height: int
    width: int
    """Both as a viewer shows the image."""
    channels: int
    is_deep: bool = False
    """Whether a value has more than 8 bits."""


def read_header(path: str) -> Header:
    with _opened(path) as image:
        return _header(image)


def read_range(path: str) -> tuple[float, float]:
    """The lowest and the highest value of an image of over 8 bits; else NaN."""
    with _opened(path) as image:
        return value_range(_values(image)[0]) if _header(image).is_deep else (math.nan, math.nan)


def read_image(path: str, shape: tuple[int, ...], decoding: Decoding) -> tuple[Array, Header]:
    """Pixels of the shape (height, width, channels), and of the decoding's type."""
    size, channels = (shape[1], shape[0]), shape[2]
    with _opened(path, with_bands=decoding.version > 1) as image:
        header = _header(image)
        if isinstance(image, Bands) or (header.is_deep and decoding.version > 1):
            values = with_channels(scaled(*_values(image), decoding.value_range), channels)
            turn = image.orientation if isinstance(image, Bands) else _orientation(image)
            planes = (_turned(Image.fromarray(values[..., band]), turn) for band in range(channels))
            pixels = np.dstack([np.asarray(_resized(x, size, decoding, header)) for x in planes]).clip(0, 1)
            return pixels if decoding.value_range else np.rint(pixels * 255).astype(np.uint8), header
        # A JPEG decodes much faster at 1/2, 1/4 or 1/8 of its size. Twice the model's loses no detail.
        image.draft(None, (2 * max(size),) * 2)
        shown = _resized(_opaque(_in_bytes(_upright(image))), size, decoding, header)
        shown = _in_srgb(shown, image.info.get("icc_profile")).convert("L" if channels == 1 else "RGB")
        pixels = with_channels(np.atleast_3d(np.asarray(shown)), channels)
        return pixels / np.float32(255) if decoding.value_range else pixels, header


def read_pixels(path: str, shape: tuple[int, ...], decoding: Decoding) -> Array:
    return read_image(path, shape, decoding)[0]


@contextmanager
def opened_upright(path: str) -> Iterator[tuple[Image.Image, bool]]:
    """The image in the mode that it is stored in, and whether its format is lossy."""
    with _opened(path, with_bands=False) as image:
        assert isinstance(image, Image.Image)
        yield _upright(image), image.format in ("JPEG", "MPO")


@cache
def _formats() -> list[str]:
    """Those that this Pillow has. Others, such as EPS, would run programs."""
    from pi_heif import register_heif_opener

    Image.init()
    register_heif_opener()
    if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below what cameras take.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def _opened(path: str, with_bands: bool = True) -> Iterator[Image.Image | Bands]:
    """Whatever goes wrong while it is open becomes a BrokenImage."""
    try:
        facts = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(facts.st_mode) or not facts.st_size:
            raise ValueError("the file is empty")
        if path.lower().endswith(UNREADABLE_SUFFIXES):
            raise ValueError("this format cannot be read. Convert it to JPEG or PNG")
        if with_bands and (bands := open_bands(path)):
            if math.prod(bands.shape) > MOST_PIXELS:
                raise ValueError(_TOO_LARGE)
            yield bands
            return
        with Image.open(path, formats=_formats()) as image:
            if image.width * image.height > MOST_PIXELS:
                raise ValueError(_TOO_LARGE)
            yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BrokenImage(f"{path}: {_TOO_LARGE}") from None
    except UnidentifiedImageError:
        raise BrokenImage(f"{path}: it is not an image, or its start is damaged") from None
    except MemoryError:
        raise
    except Exception as error:  # Each decoder raises kinds of its own.
        raise BrokenImage(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _values(image: Image.Image | Bands) -> tuple[Array, np.dtype]:
    """As floats, with the type that they are stored in."""
    if isinstance(image, Bands):
        return image.read(), image.dtype
    stored = np.asarray(image)
    return stored[..., None].astype(np.float32), stored.dtype


def _orientation(image: Image.Image) -> Any:
    # Looking for a PNG's EXIF would decode it all.
    tagged = image.format == "TIFF" or "exif" in image.info or "xmp" in image.info
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1) if tagged else 1
    except Exception:  # Viewers show a photo whose metadata is damaged.
        return 1


def _header(image: Image.Image | Bands) -> Header:
    if isinstance(image, Bands):
        header, turn = Header(*image.shape, image.dtype.itemsize > 1), image.orientation
    else:
        width, height = image.size
        if image.format == "TIFF":  # Pillow versions differ in whether `size` is already turned.
            width, height = (
                image.getexif()[tag] for tag in (ExifTags.Base.ImageWidth, ExifTags.Base.ImageLength)
            )
        channels, turn = 1 if image.mode in _GREY_MODES else 3, _orientation(image)
        header = Header(height, width, channels, image.mode.startswith(("I", "F")))
    return Header(header.width, header.height, *header[2:]) if turn in _QUARTER_TURNS else header


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # This turns a TIFF, and removes its tag.
    return _turned(image, _orientation(image))


def _turned(image: Image.Image, orientation: Any) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def _in_bytes(image: Image.Image) -> Image.Image:
    """What decoding's version 1 does to values of over 8 bits."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.nan_to_num(np.asarray(image, np.float32))
    white = 65535 if image.mode != "F" or values.max() > 255 else 255 if values.max() > 2 else 1
    return Image.fromarray(np.rint(values * (255 / white)).clip(0, 255).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    """On white, in a mode that can be resized smoothly."""
    if image.mode in ("RGBA", "LA", "PA") or "transparency" in image.info:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB", "CMYK") else image.convert("RGB")


def _resized(image: Image.Image, size: tuple[int, int], decoding: Decoding, header: Header) -> Image.Image:
    resize, method = decoding.resize, Image.Resampling[(decoding.interpolation or "bilinear").upper()]
    if decoding.interpolation and resize != "pad":
        return _as_published(image, size, decoding, header)
    if image.size == size:
        return image
    if resize == "stretch":
        return image.resize(size, method)
    if resize == "crop":
        return image.resize(size, method, _middle(image.size, size[0] / size[1]))
    scale = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(side * scale)) for side in image.size)
    padded = Image.new(image.mode, size, (0, 0, 0, 255) if image.mode == "CMYK" else 0)
    corner = (size[0] - width) // 2, (size[1] - height) // 2
    padded.paste(image.resize((width, height), method), corner)
    return padded


def _as_published(
    image: Image.Image, size: tuple[int, int], decoding: Decoding, header: Header
) -> Image.Image:
    """Resized to whole pixels, and then cropped once. The header has its size before a JPEG's draft."""
    covers, (width, height) = size, decoding.cropped[::-1] if decoding.cropped else size
    if decoding.resize == "crop":
        covers = (
            max(size[0], header.width * size[1] // header.height),
            max(size[1], header.height * size[0] // header.width),
        )
    x, y = map(decoding.margin, covers, (width, height))
    left, right = (each * image.width / covers[0] for each in (x, x + width))
    top, bottom = (each * image.height / covers[1] for each in (y, y + height))
    method = Image.Resampling[str(decoding.interpolation).upper()]
    middle = image.resize((width, height), method, (left, top, right, bottom))
    x, y = map(decoding.margin, size, (width, height))
    return middle.crop((-x, -y, size[0] - x, size[1] - y))


def _middle(size: tuple[int, int], aspect: float) -> tuple[float, float, float, float]:
    width, height = min(size[0], size[1] * aspect), min(size[1], size[0] / aspect)
    left, top = (size[0] - width) / 2, (size[1] - height) / 2
    return left, top, min(size[0], left + width), min(size[1], top + height)


def _in_srgb(image: Image.Image, profile: Any) -> Image.Image:
    transform = _to_srgb(profile, image.mode) if isinstance(profile, bytes) and image.mode != "L" else None
    return transform.apply(image) if transform else image


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> Any:
    """None for a profile that is damaged or does not suit the pixels, which viewers pass over too."""
    from PIL import ImageCms

    without_shared_state = 0x40  # cmsFLAGS_NOCACHE, since threads share the transform.
    try:
        source, srgb = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(source, srgb, mode, "RGB", flags=without_shared_state)  # type: ignore[arg-type]
    except (ImageCms.PyCMSError, OSError, ImportError):
        return None


def decode_all(
    decode: Callable[[Item], Result], items: Iterable[Item], ahead: int = 0
) -> Iterator[Result | BrokenImage]:
    """In order, and at least `ahead` items ahead of the caller."""
    # About metadata and large sizes, and without the file's name.
    warnings.filterwarnings("ignore", module="PIL")
    attempt, remaining = partial(_attempt, decode), iter(items)
    may_use_processes = thread_count() >= _FEWEST_PROCESSES and can_send(decode)
    yield from map(attempt, islice(remaining, 1))  # It pays for the imports.
    while True:
        began, part = time.thread_time(), []
        for item in islice(remaining, _ITEMS_TIMED):
            part.append(attempt(item))
            if (seconds := time.thread_time() - began) > _WORTH_A_THREAD_SECONDS * _ITEMS_TIMED:
                break
        if not part:
            return
        yield from part
        each = max(seconds / len(part), 1e-5)
        # Beyond a few threads, Python's share of each image keeps the others waiting.
        if may_use_processes:
            with some_workers() as workers:
                worth = _WORTH_PROCESSES_SECONDS / (10 if workers.have_started else 1)
                coming = list(islice(remaining, wanted := math.ceil(worth / each)))
                may_use_processes, remaining = False, chain(coming, remaining)
                if len(coming) == wanted:
                    yield from workers.map(attempt, remaining, math.ceil(_TASK_SECONDS / each), ahead)
        # A thumbnail's time is nearly all Python's, so threads would only contend for the lock.
        if each > _WORTH_A_THREAD_SECONDS:
            yield from in_parallel(attempt, remaining, _ITEMS_A_TASK, ahead)


def _attempt(decode: Callable[[Item], Result], item: Item) -> Result | BrokenImage:
    try:
        return decode(item)
    except BrokenImage as failure:
        return BrokenImage(str(failure))  # Without the traceback, which holds the pixels.
