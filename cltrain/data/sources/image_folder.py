"""Images that are labelled by their folders, or by a table."""

from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import PrivateAttr, model_validator

from cltrain.data.arrays import class_numbers
from cltrain.data.description import DataDescription, Interpolation, Reading, Resize
from cltrain.data.features.arrays import Channels, Size
from cltrain.data.images.files import ImageFile, list_images, walk_images
from cltrain.data.images.label_table import LabelTable, tables_in
from cltrain.data.images.layouts import (
    by_class,
    by_split,
    in_order,
    training_files,
    warn_of_empty_folders,
    without_masks,
)
from cltrain.data.images.loading import SKIP_ADVICE, LabelledFiles, fit_images, labelled_folder, load_labelled
from cltrain.data.sources.base import RawData, Request, Source
from cltrain.data.splits import Split, TableRows
from cltrain.data.tables.layout import Names, TableLayout
from cltrain.data.tables.reader import TABLE_SUFFIXES
from cltrain.data.tables.values import ValueReader
from cltrain.data.targets.tables import known_targets, table_targets
from cltrain.errors import InputError

IMAGE_HINTS = {
    **dict.fromkeys(("image_size", "img_size", "imgsz", "target_size", "height", "width"), "size"),
    "color_mode": "channels",
}


class ImageSource(Source, abstract=True):
    """Fits the decoding to its training images, unless a trained model has settled it."""

    _trained: DataDescription | None = PrivateAttr(None)

    def read(self, request: Request) -> RawData:
        source = self.model_copy()
        about = request.stored and request.stored.describe()
        source._trained = about if about and about.takes_images else None
        return Source.read(source, request)

    def _describe(self, *arguments: Any) -> DataDescription:
        """Of the inputs alone. The arguments are those of `fit_images`."""
        return DataDescription(**dict(self._trained.parts()[0] if self._trained else fit_images(*arguments)))


class ImageFolder(TableLayout, ImageSource):
    """Images in a folder for each class, perhaps under `train`, `val` and `test`; or labelled by a table."""

    known_as = ("images", "folder", "image_dataset_from_directory", "directory")
    hints: ClassVar = {**IMAGE_HINTS, "root": "path", "directory": "path"}

    path: Path
    """The folder."""
    size: Size | None = None
    """N or [height, width], to which each image is resized. By default it follows the images' proportions."""
    resize: Resize = "stretch"
    """For images in other proportions: `stretch` all of it, `pad` it with black, or `crop` its middle."""
    interpolation: Interpolation | None = None
    """The filter for resizing; by default bilinear. Most pretrained models learned with `bicubic`."""
    channels: Channels | None = None
    """1 for grey, 3 for colour. By default the images' own, with all their bands."""
    labels: Path | None = None
    """A table with a row for each image. With it, folders are not classes."""
    column: str | None = None
    """Its column of file names. By default the one that names the most images."""
    target: Names = ()
    """Its column to predict, or a list of them. It may be left out if there is only one other."""
    skip_broken: bool = False
    """Whether to go on without the images that cannot be read. They are named either way."""

    @model_validator(mode="after")
    def _table_options_need_a_table(self) -> Self:
        for option in ("column", "target", *TableLayout.model_fields):
            if self.labels is None and getattr(self, option) not in (None, ()):
                raise ValueError(
                    f"'{option}' is about a table of labels. Name one with 'labels', or remove it."
                )
        return self

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        return self.load_for(None, seed)

    def load_for(self, task: Reading | None, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        files = list_images(self.path)
        facts, parts = (
            self._by_folders(files) if self.labels is None else self._by_table(self.labels, files, task)
        )
        images = training_files(self.path, {name: part.files for name, part in parts.items()})
        description = self._describe(images, self.size, self.channels, self.resize, self.interpolation)
        splits = load_labelled(self.path, parts, description, self.skip_broken, SKIP_ADVICE)
        return DataDescription(**{**dict(description), **facts}), splits

    def read_labelled(self, path: Path, description: DataDescription) -> Split:
        if not path.is_dir():
            if path.suffix.lower() not in TABLE_SUFFIXES:
                return super().read_labelled(path, description)
            return self._labelled_by(path, self._folder_for(path), description)
        tables = tables_in(path) if self.labels and not description.target_is_input else []
        tables = [each for each in tables if self.labels and each.name == self.labels.name] or tables
        if len(tables) > 1:
            raise InputError(f"{path} holds several tables. Give --data the one with the labels.")
        if tables:
            return self._labelled_by(tables[0], path, description)
        return labelled_folder(path, description, self.skip_broken)

    def _folder_for(self, table: Path) -> Path:
        """New images lie beside their table; a table of the training images may lie anywhere."""
        beside = table.parent / self.path.name
        if beside.is_dir():
            return beside
        return table.parent if next(walk_images(table.parent), None) else self.path

    def _table(self, path: Path, files: list[ImageFile], lenient: bool = False) -> LabelTable:
        return LabelTable.read(path, files, self.column, self.target, self, lenient)

    def _by_table(
        self, path: Path, files: list[ImageFile], task: Reading | None
    ) -> tuple[dict[str, Any], dict[str, LabelledFiles]]:
        table = self._table(path, files)
        reader = ValueReader(self.decimal, self.date_order)
        rows, facts, values = table_targets(table.cells, table.targets(self.target), reader, task)
        is_format_1 = (
            self._trained and self._trained.decoding.version == 1
        )  # Its split went by folders alone.
        parts = table.splits(
            rows, not is_format_1 and table.split not in map(table.cells.find, self.target)
        ).items()
        return facts, {
            name: LabelledFiles(
                [table.files[row] for row in rows[part]],
                values[part],
                TableRows(table.cells, rows[part], reader),
            )
            for name, part in parts
        }

    def _labelled_by(self, path: Path, folder: Path, description: DataDescription) -> Split:
        if description.target_is_input:
            raise InputError(f"{path}: an autoencoder needs no labels. Give --data a folder of images.")
        table = self._table(path, list_images(folder), lenient=True)
        names, reader = table.targets(self.target), ValueReader(self.decimal, binding=False)
        rows, values = known_targets(table.cells, names, reader, description)
        listed = {"test": LabelledFiles([table.files[row] for row in rows], values)}
        return load_labelled(folder, listed, description, self.skip_broken, key=path.name)["test"]

    def _by_folders(self, files: list[ImageFile]) -> tuple[dict[str, Any], dict[str, LabelledFiles]]:
        warn_of_empty_folders(self.path, files)
        parts = by_split(without_masks(self.path, files))
        if not (labelled := by_class(self.path, parts)):
            return {}, {name: LabelledFiles(part, None) for name, part in parts.items()}
        classes = in_order(each for part in labelled.values() for each in part.values())
        return {"classes": classes}, {
            name: LabelledFiles(list(part), class_numbers(list(part.values()), classes, self.path))
            for name, part in labelled.items()
        }
