"""Arrays as a source holds them, and photos that a table names."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field

from cltrain.data.description import InputDescription
from cltrain.data.features.base import CellType, Feature
from cltrain.data.rows import choose_rows
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import Input
from cltrain.spec.options import Fitted

Side = Annotated[int, Field(ge=1, le=8192)]
Size = Side | tuple[Side, Side]


class ArrayFeature(Feature, name="array"):
    """The arrays or images of a source that is no table. They reach the transforms as they are."""

    cell_type: ClassVar[CellType | None] = None
    joins_columns = False

    about: Fitted[InputDescription] = InputDescription(input_shape=(1,))

    def described(self, about: InputDescription) -> Self:
        return self.model_copy(update={"about": about, "shape": about.input_shape})

    def encode(self, values: Array) -> Array:
        return values

    def inherit(self, earlier: Self) -> Self | None:
        return super().inherit(earlier) if self.cell_type else None

    def describe(self) -> InputDescription:
        return self.about

    def as_input(self) -> Input:
        return Input(self.shape, self.about.input_dtype)

    def summary(self) -> str:
        return f"{self.about.input_kind} ({', '.join(map(str, self.shape))}), {self.about.input_dtype}"

    def examples(self, rows: int, generator: np.random.Generator) -> Array:
        is_bytes = self.about.input_dtype == "uint8"
        return (
            generator.integers(256, size=(rows, *self.shape))
            if is_bytes
            else super().examples(rows, generator)
        )


class Image(ArrayFeature):
    """The path of a photo, relative to the table. It is an input of its own. An empty cell is black."""

    cell_type = "path"
    known_as = ("photo", "picture", "img", "file", "path")

    size: Size | None = None
    """N or [height, width], to which each image is resized. By default their own, up to 224."""
    channels: Literal[1, 3] | None = None
    """1 for grey, 3 for colour. By default the images' own."""
    skip_broken: bool = False
    """Whether an image that cannot be read counts as an empty cell. It is named either way."""

    def fit(self, values: Array) -> Self:
        from cltrain.data.images.files import ImageFile
        from cltrain.data.images.loading import input_shape

        if not (files := [ImageFile(path, (), path) for path in values if path]):
            raise ValueError("it names no image in the training rows.")
        shape = input_shape(files, self.size, self.channels)
        return self.described(InputDescription(input_shape=shape, input_dtype="uint8", input_kind="image"))

    def encode(self, values: Array) -> Array:
        from cltrain.data.images.decode import BrokenImage, decode_all

        results = list(decode_all(self._pixels, list(values)))
        self._settle([str(each) for each in results if isinstance(each, BrokenImage)])
        return np.array([self._pixels("") if isinstance(x, BrokenImage) else x for x in results], np.uint8)

    def encode_dataset(self, values: Array) -> Array:
        from cltrain.data.images.cache import RowCache, stamp

        paths, places = np.unique(np.append(values, ""), return_inverse=True)  # The empty path comes first.
        key = paths[1:2].tolist(), len(paths), self.about.model_dump_json()
        decoded = RowCache(key, self.shape).rows([*map(stamp, paths)], lambda item: self._pixels(paths[item]))
        self._settle(decoded.broken)
        rows = np.zeros(len(paths), int)
        rows[decoded.kept] = np.arange(len(decoded.kept))
        return choose_rows(decoded.rows, rows[places[:-1]])

    def _pixels(self, path: str) -> Array:
        from cltrain.data.images.decode import read_image

        return read_image(path, self.shape, crop=False)[0] if path else np.zeros(self.shape, np.uint8)

    def _settle(self, broken: list[str]) -> None:
        from cltrain.data.images.loading import settle_broken

        settle_broken(broken, self.skip_broken, ", or give the column 'image: {skip_broken: true}'")
