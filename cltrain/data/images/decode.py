"""From a file to the pixels that a viewer shows, at a model's size."""

from __future__ import annotations

import io
import os
import stat
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cltrain.data.images.files import UNREADABLE_SUFFIXES
from cltrain.engine.graph.dtypes import Array

COLOUR = 1 << 24
"""Added to a mask's 0xRRGGBB, to tell it from a number."""
MOST_PIXELS = 2**28
"""A phone's 200 megapixels fit."""
_TOO_LARGE = f"it has over {MOST_PIXELS:,} pixels, which is the limit. Scale it down, or cut it into tiles"
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF", "JPEG2000")
_GREY_MODES = ("1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F")
_QUARTER_TURNS = (5, 6, 7, 8)
Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 16  # Each holds a whole photo.
_ITEMS_A_THREAD = 16
_WORTH_A_THREAD_SECONDS = 4e-4


class BrokenImage(Exception):
    """Its message is the file and the reason."""


class Header(NamedTuple):
    height: int
    width: int
    """Both as a viewer shows the image."""
    grey: bool


def read_header(path: str) -> Header:
    with _opened(path) as image:
        return _header(image)


def read_image(path: str, shape: tuple[int, ...], crop: bool = True) -> tuple[Array, Header]:
    """Bytes of the shape (height, width, channels): the middle of the image, or else all of it, stretched."""
    height, width, channels = shape
    with _opened(path) as opened:
        header = _header(opened)
        # A JPEG decodes much faster at 1/2, 1/4 or 1/8 of its size. Twice the model's loses no detail.
        opened.draft(None, (2 * max(height, width),) * 2)
        image = _opaque(_in_bytes(_upright(opened)))
        if image.size != (width, height):
            box = _middle(image.size, width / height) if crop else None
            image = image.resize((width, height), Image.Resampling.BILINEAR, box)
        image, mode = _in_srgb(image, opened.info.get("icc_profile")), "L" if channels == 1 else "RGB"
        return np.asarray(image if image.mode == mode else image.convert(mode)).reshape(shape), header


def read_mask(path: str, size: tuple[int, ...], image_path: str) -> Array:
    """The values of all the mask, stretched to (height, width): numbers, palette indices or colours."""
    image = read_header(image_path)
    with _opened(path) as opened:
        if opened.format in ("JPEG", "MPO"):
            raise ValueError("JPEG blurs a mask's values, each of which is a class. Export the masks as PNG")
        mask = _upright(opened)
        # A smaller mask may be off by a pixel, from rounding.
        if abs(mask.height * image.width - mask.width * image.height) > max(image.height, image.width):
            raise ValueError(
                f"it is {mask.height} high and {mask.width} wide, "
                f"but its image is shown {image.height} high and {image.width} wide"
            )
        values = np.asarray(mask)
    rows, columns = (
        ((np.arange(n) + 0.5) * of / n).astype(int) for n, of in zip(size, values.shape, strict=False)
    )
    values = values[rows][:, columns]
    if values.ndim == 3:
        red, green, blue = (
            values[..., each if values.shape[-1] > 2 else 0].astype(np.int32) for each in range(3)
        )
        return np.where((red == green) & (green == blue), red, COLOUR + (red << 16 | green << 8 | blue))
    if (values != np.rint(values)).any() or not -COLOUR < int(values.min()) <= int(values.max()) < COLOUR:
        raise BrokenImage(f"{path}: expected whole numbers that stand for classes")
    return values.astype(np.int32)


@cache
def _formats() -> list[str]:
    """Those that this Pillow has. Others, such as EPS, would run programs."""
    Image.init()
    if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below what cameras take.
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)
    return [name for name in _FORMATS if name in Image.OPEN]


@contextmanager
def _opened(path: str) -> Iterator[Image.Image]:
    try:
        facts = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(facts.st_mode) or not facts.st_size:
            raise ValueError("the file is empty")
        if path.lower().endswith(UNREADABLE_SUFFIXES):
            raise ValueError("this format cannot be read. Convert it to JPEG or PNG")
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


def _orientation(image: Image.Image) -> Any:
    # Looking for a PNG's EXIF would decode it all.
    tagged = image.format == "TIFF" or "exif" in image.info or "xmp" in image.info
    try:
        return image.getexif().get(ExifTags.Base.Orientation, 1) if tagged else 1
    except Exception:  # Viewers show a photo whose metadata is damaged.
        return 1


def _header(image: Image.Image) -> Header:
    width, height = image.size
    if image.format == "TIFF":  # Pillow versions differ in whether `size` is already turned.
        width, height = (
            image.getexif()[tag] for tag in (ExifTags.Base.ImageWidth, ExifTags.Base.ImageLength)
        )
    if _orientation(image) in _QUARTER_TURNS:
        width, height = height, width
    return Header(height, width, image.mode in _GREY_MODES)


def _upright(image: Image.Image) -> Image.Image:
    image.load()
    turn = _orientation(image)
    if turn == 1:
        return image
    # On a copy with no other metadata, since Pillow would write that anew, and may fail to.
    plain = image.copy()
    plain.info = {key: value for key, value in image.info.items() if key == "transparency"}
    plain.getexif()[ExifTags.Base.Orientation] = turn
    return ImageOps.exif_transpose(plain) or plain


def _in_bytes(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips 16-bit values at 255, which turns most pictures white."""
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


def decode_all(decode: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result | BrokenImage]:
    """In order, and only a few items ahead of the caller. Pillow's decoders let threads use all cores."""

    def attempt(item: Item) -> tuple[Result | BrokenImage, float]:
        began = time.thread_time()
        try:
            return decode(item), time.thread_time() - began
        except BrokenImage as failure:
            return BrokenImage(str(failure)), 0.0  # Without the traceback, which holds the pixels.

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads, threaded = min(cores, _MOST_THREADS), True
    with ThreadPoolExecutor(threads) as pool:
        for start in range(0, len(items), threads * _ITEMS_A_THREAD):
            part = items[start : start + threads * _ITEMS_A_THREAD]
            with warnings.catch_warnings():
                # About metadata and large sizes, and without the file's name.
                warnings.filterwarnings("ignore", module="PIL")
                done = list(pool.map(attempt, part) if threaded else map(attempt, part))
            # A thumbnail's time is nearly all Python's, so threads would only contend for the lock.
            threaded = sum(seconds for _, seconds in done) > _WORTH_A_THREAD_SECONDS * len(part)
            yield from (result for result, _ in done)
