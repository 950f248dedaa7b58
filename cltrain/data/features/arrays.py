"""Arrays as a source holds them, and photos that a table names."""

from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from cltrain.data.description import Decoding, InputDescription, Resize
from cltrain.data.features.base import CellType, Feature
from cltrain.data.rows import choose_rows
from cltrain.engine.graph.dtypes import Array
from cltrain.nn.building.tree import Input
from cltrain.spec.options import Fitted

Side = Annotated[int, Field(ge=1, le=8192)]
Size = Side | tuple[Side, Side]
Channels = Annotated[int, Field(ge=1, le=1024)]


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
    """A photo, by its path from the table or by its name. It is an input of its own. No photo is black."""

    cell_type = "path"
    known_as = ("photo", "picture", "img", "file", "path")

    size: Size | None = None
    """N or [height, width], to which each image is resized. By default it follows the images' proportions."""
    resize: Resize = "stretch"
    """For images in other proportions: `stretch` all of it, `pad` it with black, or `crop` its middle."""
    channels: Channels | None = None
    """1 for grey, 3 for colour. By default the images' own, with all their bands."""
    skip_broken: bool = False
    """Whether an image that cannot be read counts as an empty cell. It is named either way."""

    def fit(self, values: Array) -> Self:
        from cltrain.data.images.files import ImageFile
        from cltrain.data.images.loading import fit_images

        if not (files := [ImageFile(path, (), path) for path in values if path]):
            raise ValueError("it names no image in the training rows.")
        return self.described(fit_images(files, self.size, self.channels, self.resize))

    def encode(self, values: Array) -> Array:
        from cltrain.data.images.decode import BrokenImage, decode_all

        results = list(decode_all(self._pixels, list(values)))
        self._settle([str(each) for each in results if isinstance(each, BrokenImage)])
        return np.array([self._pixels("") if isinstance(x, BrokenImage) else x for x in results])

    def remarks(self, values: Array) -> dict[int, str]:
        return {row: "is empty" for row, path in enumerate(values) if not path}

    def encode_dataset(self, values: Array) -> Array:
        from cltrain.data.images.cache import RowCache, stamp

        paths, places = np.unique(np.append(values, ""), return_inverse=True)  # The empty path comes first.
        key = paths[1:2].tolist(), len(paths), self.about.model_dump_json()
        cache = RowCache(key, self.shape, self.about.input_dtype)
        decoded = cache.rows([*map(stamp, paths)], self._pixels, list(paths))
        self._settle(decoded.broken)
        rows = np.zeros(len(paths), int)
        rows[decoded.kept] = np.arange(len(decoded.kept))
        return choose_rows(decoded.rows, rows[places[:-1]])

    def _pixels(self, path: str) -> Array:
        from cltrain.data.images.decode import read_image

        images = self.about.images or Decoding()
        return read_image(path, self.shape, images)[0] if path else np.zeros(self.shape, images.dtype)

    def _settle(self, broken: list[str]) -> None:
        from cltrain.data.images.loading import settle_broken

        settle_broken(broken, self.skip_broken, ", or give the column 'image: {skip_broken: true}'")
