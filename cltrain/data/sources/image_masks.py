"""Images with a class for each pixel."""

from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field, field_validator

from cltrain.data.arrays import class_numbers
from cltrain.data.description import DataDescription
from cltrain.data.features.arrays import Channels, Size
from cltrain.data.images.files import ImageFile, list_images
from cltrain.data.images.layouts import by_split, find_masks, pair, refuse_rival_masks, training_files
from cltrain.data.images.loading import SKIP_ADVICE, load_images, part_to_score, settle_broken
from cltrain.data.images.masks import MaskClasses, value_name, value_of
from cltrain.data.samples import Origins
from cltrain.data.sources.image_folder import IMAGE_HINTS, ImageSource
from cltrain.data.splits import Split
from cltrain.errors import InputError
from cltrain.spec.problems import listed

_Text = Annotated[str, BeforeValidator(str)]
_Partners = dict[ImageFile, ImageFile]


class ImageMasks(ImageSource):
    """Images and their masks, paired by name. The values or colours that the masks show are the classes."""

    known_as = ("masks", "segmentation")
    aliases: ClassVar = {"path": "images"}
    hints: ClassVar = {**IMAGE_HINTS, "ignore_index": "ignore", "resize": "size", "names": "classes"}

    images: Path
    """The folder of images, which may have `train`, `val` and `test` inside."""
    masks: Path | None = None
    """The folder of masks. By default they are found under `images`, by their folders' or files' names."""
    size: Size | None = None
    """N or [height, width], to which each whole image is stretched. By default it follows the images."""
    classes: dict[_Text, _Text] = Field(default_factory=dict)
    """Names for the masks' values, such as {0: road, '#ff0000': car}."""
    ignore: str | None = None
    """A value, such as 255 or '#ff00ff', or a class's name. Its pixels count in no loss or metric."""
    channels: Channels | None = None
    """1 for grey, 3 for colour. By default the images' own, with all their bands."""
    skip_broken: bool = False
    """Whether to go on without the pairs that cannot be read. They are named either way."""

    @field_validator("classes")
    @classmethod
    def _names_of_values(cls, names: dict[str, str]) -> dict[str, str]:
        return {value_name(value_of(value)): name for value, name in names.items()}

    def load(self, seed: int) -> tuple[DataDescription, dict[str, Split]]:
        trained = self._trained
        partners = _pairs(self.images, self.masks, is_settled=bool(trained))
        parts = by_split(list(partners))
        files = training_files(self.images, parts)
        description = self._describe(files, self.size, self.channels)
        if trained and trained.classes and description.decoding.version == 1:
            found = MaskClasses(tuple(map(value_of, trained.classes)), by_index=True, as_stored=True)
        else:
            known = [value_of(value) for value in (*self.classes, *self._ignored_value())]
            found = MaskClasses.find(self.masks or self.images, list(partners.values()), known)
        description = description.model_copy(update={"target_shape": description.input_shape[:2]})
        splits = self._splits(self.images, parts, partners, description, found, SKIP_ADVICE)
        return self._with_classes(description, tuple(map(value_name, found.values))), splits

    def read_labelled(self, path: Path, description: DataDescription) -> Split:
        if not path.is_dir() or description.target_is_input:
            return super().read_labelled(path, description)
        images, masks = path / self.images.name, self.masks and path / self.masks.name
        is_alike = masks and images != masks and images.is_dir() and masks.is_dir()
        partners = _pairs(images, masks) if is_alike else _pairs(path, None)
        name, files = part_to_score(path, list(partners))
        values = description.mask_values or description.classes
        known, as_stored = tuple(map(value_of, values)), description.decoding.version == 1
        found = MaskClasses.find(path, list(partners.values()), known, as_stored)
        class_numbers([value_name(value) for value in found.values], values, path)
        classes = MaskClasses(known, found.by_index, as_stored)
        return self._splits(path, {name: files}, partners, description, classes)[name]

    def _ignored_value(self) -> list[str]:
        if self.ignore is None:
            return []
        named = [value for value, name in self.classes.items() if name == self.ignore]
        try:
            return named or [value_name(value_of(self.ignore))]
        except ValueError as error:
            raise self.error(str(error), "ignore") from None

    def _with_classes(self, description: DataDescription, values: tuple[str, ...]) -> DataDescription:
        names, ignored = tuple(self.classes.get(value, value) for value in values), self._ignored_value()
        # A list of names may cover more classes than these masks show.
        named = self.classes if set(values) - {*self.classes, *ignored} else ()
        for option, wanted in (("ignore", ignored), ("classes", named)):
            if absent := [value for value in wanted if value not in values]:
                message = f"no mask holds the value {listed(absent)}. They hold {listed(values, 30)}."
                raise self.error(f"{message} Choose among those, or remove it.", option)
        if len(set(names)) < len(names):
            raise self.error("two values have the same name. Give each its own.", "classes")
        if len(values) - len(ignored) < 2:
            message = f"expected two values to tell apart, beside an ignored one, found {listed(values)}."
            raise self.error(message, "masks")
        return description.model_copy(
            update={
                "classes": names,
                "mask_values": values if self.classes else (),
                "ignored": names[values.index(ignored[0])] if ignored else None,
            }
        )

    def _splits(
        self,
        root: Path,
        parts: dict[str, list[ImageFile]],
        partners: _Partners,
        description: DataDescription,
        classes: MaskClasses,
        advice: str = "",
    ) -> dict[str, Split]:
        """All are read before any broken file is reported, so that one error names them all."""
        shape, by_path = description.input_shape, {file.path: mask for file, mask in partners.items()}
        splits, broken = {}, []
        for name, files in parts.items():
            key = (str(root.resolve()), name, by_path[files[0].path].path)
            images = load_images(root, key, files, shape, description.decoding)
            files = [files[item] for item in images.kept]
            masks = classes.load(key, {file: by_path[file.path] for file in files}, shape[:2])
            broken += images.broken + masks.broken
            if masks.broken:  # Rows must line up, so the images without a mask leave their cache.
                files = [files[item] for item in masks.kept]
                images = load_images(root, (*key, "paired"), files, shape, description.decoding)
            if files:
                origins = Origins.of_files(files)
                splits[name] = Split(images.rows, masks.rows, origins=origins)
        usable = next(iter(parts)) in splits
        settle_broken(sorted(broken), self.skip_broken and usable, advice if usable else "")
        return splits


def _pairs(images: Path, masks: Path | None, is_settled: bool = True) -> _Partners:
    """A trained model has settled which of several kinds of masks count."""
    if masks and masks.resolve() != images.resolve():
        return pair(_apart(images, masks), _apart(masks, images))
    if found := find_masks(files := list_images(images)):
        if not is_settled:
            refuse_rival_masks(files, *found)
        return pair(*found)
    raise InputError(
        f"{images}: expected images and their masks, such as images/a.jpg and masks/a.png, or a.jpg and "
        "a_mask.png, but found no masks. Put them in such folders, or name theirs with the source's 'masks'."
    )


def _apart(root: Path, other: Path) -> list[ImageFile]:
    """One folder may lie inside the other."""
    is_inside = other.resolve().is_relative_to(root.resolve())
    inner = other.resolve().relative_to(root.resolve()).parts if is_inside else None
    files = [file for file in list_images(root) if not inner or file.folders[: len(inner)] != inner]
    if not files:
        raise InputError(f"{root}: expected images, found none outside {other}.")
    return files
