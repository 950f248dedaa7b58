"""A class for each pixel, as PNG files."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from cltrain.data.inputs import Chunk
from cltrain.data.sources import ImageMasks
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError, RunError
from cltrain.files import replacing
from cltrain.inference.model import Model


def check_mask_folder(model: Model, inputs: Sequence[Path], folder: Path) -> None:
    """Masks are named as their images, so among those they could take their place."""
    source, place = model.checkpoint.experiment.data.source, folder.resolve()
    trained_on = [source.images, source.masks] if isinstance(source, ImageMasks) else []
    for path in (*inputs, *trained_on):
        is_png_there = path.suffix.lower() == ".png" and path.resolve().parent == place
        if is_png_there or (path.is_dir() and place.is_relative_to(path.resolve())):
            raise InputError(
                f"{folder}: the masks would be mixed with {path}, or replace it. Choose another folder."
            )
    stems = Counter(path.stem for path in inputs if not path.is_dir())
    if repeated := [stem for stem, count in stems.items() if count > 1]:
        raise _same_name(repeated[0])


def write_masks(model: Model, computed: Iterable[tuple[Chunk, Array]], folder: Path) -> None:
    """An image's mask has its size, and lies under `folder` as the image does under its input."""
    shades, written = _shades(model.pipeline.objective.targets.classes), set[str]()
    for chunk, outputs in computed:
        shares = model.probabilities(outputs)
        if shares is None:
            shares = outputs if outputs.shape[-1] > 1 else np.concatenate([-outputs, outputs], -1)
        for row, (stem, scores) in enumerate(zip(chunk.stems, shares, strict=True)):
            path = folder / f"{stem}.png"
            if stem in written:
                raise _same_name(stem)
            if path.exists() and chunk.sizes and path.samefile(chunk.names[row]):
                raise InputError(f"{path} is an input, and its mask would replace it. Choose another folder.")
            written.add(stem)
            classes = _classes_at(scores, chunk.sizes[row]) if chunk.sizes else scores.argmax(-1)
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise RunError(f"cannot make the folder {path.parent}: {error.strerror}") from error
            with replacing(path) as file:
                Image.fromarray(shades[classes]).save(file, "PNG")


def _same_name(stem: str) -> InputError:
    return InputError(f"two inputs are named {stem}, and so would their masks be. Rename one.")


def _classes_at(scores: Array, size: tuple[int, int]) -> Array:
    """Enlarges scores, not classes, for smooth edges; and one at a time, to save memory."""
    best, classes = np.full(size, -np.inf, np.float32), np.zeros(size, np.uint16)
    for number in range(scores.shape[-1]):
        plane = Image.fromarray(np.ascontiguousarray(scores[..., number], np.float32))
        enlarged = np.asarray(plane.resize(size[::-1], Image.Resampling.BILINEAR))
        classes[enlarged > best] = number
        np.maximum(best, enlarged, out=best)
    return classes


def _shades(classes: Sequence[str]) -> Array:
    """The masks' own values or colours, where a PNG can hold them; else the classes' numbers."""
    are_values = [name.isdecimal() and int(name) < 2**16 for name in classes]
    if any(re.fullmatch("#[0-9a-f]{6}", name) for name in classes):
        colours = [[int(name)] * 3 if name.isdecimal() else list(bytes.fromhex(name[1:])) for name in classes]
        return np.array(colours, np.uint8)
    shades = np.array([int(name) for name in classes]) if all(are_values) else np.arange(len(classes))
    return shades.astype(np.uint8 if shades.max() < 256 else np.uint16)
