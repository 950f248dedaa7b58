"""Predictions as PNG files: masks, or the photos with masks or boxes drawn on them."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from cltrain.data.arrays import Chunk
from cltrain.data.description import DataDescription
from cltrain.data.images.decode import read_image
from cltrain.data.samples import Arrays
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError, RunError
from cltrain.files import replacing
from cltrain.inference.loading import LoadedModel
from cltrain.tasks import Task


def check_mask_folder(model: LoadedModel, inputs: Sequence[Path], folder: Path) -> None:
    """Masks are named as their images, so among those they could take their place."""
    place, source = folder.resolve(), model.located.data.source if model.located else ()
    trained_on = [value for _, value in source if isinstance(value, Path)]
    for path in (*inputs, *trained_on):
        is_png_there = path.suffix.lower() == ".png" and path.resolve().parent == place
        if is_png_there or (path.is_dir() and place.is_relative_to(path.resolve())):
            raise InputError(
                f"{folder}: the pictures would be mixed with {path}, or replace it. Choose another folder."
            )
    stems = Counter(path.stem for path in inputs if not path.is_dir())
    if repeated := [stem for stem, count in stems.items() if count > 1]:
        raise _same_name(repeated[0])


def write_masks(
    task: Task,
    computed: Iterable[tuple[Chunk[Arrays], Arrays]],
    folder: Path,
    overlay: DataDescription | None = None,
) -> None:
    """An image's mask has its size, and lies under `folder` as the image does under its input.

    With `overlay`, which describes the model's input, it is drawn on the image.
    """
    written = set[str]()
    for chunk, outputs in computed:
        for row, (stem, prediction) in enumerate(zip(chunk.stems, *outputs.values(), strict=True)):
            path = folder / f"{stem}.png"
            if stem in written:
                raise _same_name(stem)
            if path.exists() and chunk.sizes and path.samefile(chunk.names[row]):
                raise InputError(f"{path} is an input, and would be replaced. Choose another folder.")
            written.add(stem)
            if not overlay:
                pixels = task.draw(prediction, chunk.sizes[row] if chunk.sizes else prediction.shape[:2])
            elif chunk.sizes and task.draws_on_photos:
                pixels = task.overlay(prediction, _photo(chunk.names[row], chunk.sizes[row], overlay))
            else:
                raise InputError(
                    "only image files can be drawn on. Leave out --overlay, or write a .npy file."
                )
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise RunError(f"cannot make the folder {path.parent}: {error.strerror}") from error
            with replacing(path) as file:
                Image.fromarray(pixels).save(file, "PNG")


def _photo(path: str, size: tuple[int, int], about: DataDescription) -> Array:
    """In colour, as bytes. Of other bands, the first is shown."""
    bands = about.input_shape[-1] if about.images and about.input_shape[-1] != 1 else 3
    pixels = read_image(path, (*size, bands), about.decoding)[0]
    pixels = pixels if pixels.dtype == np.uint8 else np.rint(pixels.clip(0, 1) * 255).astype(np.uint8)
    return pixels if bands == 3 else pixels[..., :1].repeat(3, -1)


def _same_name(stem: str) -> InputError:
    return InputError(f"two inputs are named {stem}, and so would their pictures be. Rename one.")
