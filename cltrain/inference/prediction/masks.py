"""A class for each pixel, as PNG files."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from cltrain.data.arrays import Chunk
from cltrain.data.samples import Arrays
from cltrain.data.sources import ImageMasks
from cltrain.errors import InputError, RunError
from cltrain.files import replacing
from cltrain.inference.loading import LoadedModel
from cltrain.tasks import Task


def check_mask_folder(model: LoadedModel, inputs: Sequence[Path], folder: Path) -> None:
    """Masks are named as their images, so among those they could take their place."""
    source, place = model.reader, folder.resolve()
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


def write_masks(task: Task, computed: Iterable[tuple[Chunk[Arrays], Arrays]], folder: Path) -> None:
    """An image's mask has its size, and lies under `folder` as the image does under its input."""
    written = set[str]()
    for chunk, outputs in computed:
        for row, (stem, prediction) in enumerate(zip(chunk.stems, *outputs.values(), strict=True)):
            path = folder / f"{stem}.png"
            if stem in written:
                raise _same_name(stem)
            if path.exists() and chunk.sizes and path.samefile(chunk.names[row]):
                raise InputError(f"{path} is an input, and its mask would replace it. Choose another folder.")
            written.add(stem)
            pixels = task.draw(prediction, chunk.sizes[row] if chunk.sizes else prediction.shape[:2])
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise RunError(f"cannot make the folder {path.parent}: {error.strerror}") from error
            with replacing(path) as file:
                Image.fromarray(pixels).save(file, "PNG")


def _same_name(stem: str) -> InputError:
    return InputError(f"two inputs are named {stem}, and so would their masks be. Rename one.")
