"""Images that are labelled by their folders, or by a table."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

from pydantic import Field

from cltrain.data.description import DataDescription
from cltrain.data.images.files import ImageFile, list_images
from cltrain.data.images.folders import by_split, class_of, in_class_folders, in_order, warn_of_empty_folders
from cltrain.data.labelled import class_numbers
from cltrain.data.sources.base import Source
from cltrain.data.splits import Split

if TYPE_CHECKING:
    from cltrain.data.images.labelled import Listed

Side = Annotated[int, Field(ge=1, le=8192)]
Size = Side | tuple[Side, Side]
IMAGE_HINTS = {
    **dict.fromkeys(("image_size", "img_size", "imgsz", "target_size", "resize", "height", "width"), "size"),
    "color_mode": "channels",
}


class ImageFolder(Source):
    """Images in a folder for each class, perhaps under `train`, `val` and `test`; or labelled by a table."""

    known_as = ("images", "folder", "image_dataset_from_directory", "directory")
    hints: ClassVar = {**IMAGE_HINTS, "root": "path", "directory": "path"}

    path: Path
    """The folder."""
    size: Size | None = None
    """N or [height, width], to which each image's middle is resized. By default their own, up to 224."""
    channels: Literal[1, 3] | None = None
    """1 for grey, 3 for colour. By default the images' own."""
    skip_broken: bool = False
    """Whether to go on without the images that cannot be read. They are named either way."""

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        from cltrain.data.images.labelled import SKIP_ADVICE, load_listed
        from cltrain.data.images.loading import input_shape

        files = list_images(self.path)
        facts, parts = self._by_folders(files)
        shape = input_shape(parts["train"].files, self.size, self.channels)
        splits = load_listed(self.path, parts, shape, self.skip_broken, SKIP_ADVICE)
        return DataDescription(input_shape=shape, input_dtype="uint8", input_kind="image", **facts), splits

    def read_labelled(self, path: Path, description: DataDescription) -> Split:
        from cltrain.data.images.labelled import labelled_folder

        if path.is_dir():
            return labelled_folder(path, description, self.skip_broken)
        return super().read_labelled(path, description)

    def _by_folders(self, files: list[ImageFile]) -> tuple[dict[str, Any], dict[str, Listed]]:
        from cltrain.data.images.labelled import Listed

        warn_of_empty_folders(self.path, files)
        parts = by_split(files)
        if len({file.folders[0] for file in parts["train"] if file.folders}) < 2:
            return {}, {name: Listed(part, None) for name, part in parts.items()}
        parts = {name: kept for name, part in parts.items() if (kept := in_class_folders(part))}
        names = {name: [class_of(file) for file in part] for name, part in parts.items()}
        classes = in_order(each for part in names.values() for each in part)
        listed = {
            name: Listed(part, class_numbers(names[name], classes, self.path)) for name, part in parts.items()
        }
        return {"classes": classes}, listed
