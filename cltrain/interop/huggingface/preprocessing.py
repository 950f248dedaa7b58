"""What the files of transformers and timm beside a model say of its images and classes."""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, PositiveFloat, ValidationError

from cltrain.formats import reading

_Side = Annotated[int, Field(ge=1, le=8192)]
_Share = Annotated[float, Field(ge=0.1, le=2)]
_Means = FiniteFloat | tuple[FiniteFloat] | tuple[FiniteFloat, FiniteFloat, FiniteFloat]
_Deviations = PositiveFloat | tuple[PositiveFloat] | tuple[PositiveFloat, PositiveFloat, PositiveFloat]
_WARPED_FROM = 384  # ConvNeXt's processor crops only for smaller sizes.


class Scaling(BaseModel):
    """How an image file becomes a model's input: (pixel - mean) / std, for pixels from 0 to 255."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | tuple[FiniteFloat]
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | tuple[PositiveFloat]
    words: str = ""
    """For the warning that it is only assumed. Empty if the model's own files give it."""
    size: tuple[_Side, _Side] | None = None
    """The height and width, for a model that takes any."""
    crop: tuple[_Share, _Share] = (1, 1)
    """The share of the resized image's height and width that the model sees."""
    stretch: bool = False
    """Whether resizing changes the image's proportions. Otherwise its middle is taken."""
    rounds_to_even: bool = False
    """Whether an odd margin around that middle is halved as torchvision does it, and not rounded down."""
    bgr: bool = False
    interpolation: Literal["bilinear", "bicubic"] | None = None


class _Settings(BaseModel):
    model_config = ConfigDict(defer_build=True)


class _Size(_Settings):
    height: _Side | None = None
    width: _Side | None = None
    shortest_edge: _Side | None = None


def _sides(size: _Size | int | None) -> tuple[int, int] | None:
    if isinstance(size, _Size) and size.height and size.width:
        return size.height, size.width
    side = size.shortest_edge if isinstance(size, _Size) else size
    return (side, side) if side else None


class _Processor(_Settings):
    """transformers' preprocessor_config.json."""

    size: _Side | _Size | None = None
    do_center_crop: bool | None = None
    crop_size: _Side | _Size | None = None
    crop_pct: _Share | None = None
    do_rescale: bool = True
    rescale_factor: PositiveFloat = 1 / 255
    rescale_offset: bool = False
    do_normalize: bool = True
    image_mean: _Means | None = None
    image_std: _Deviations | None = None
    include_top: bool = False
    """EfficientNet's, which divides by the deviation a second time."""
    do_flip_channel_order: bool = False
    resample: int | None = 2
    """As Pillow numbers its filters."""

    def scaling(self) -> Scaling:
        mean, std = (self.image_mean or 0, self.image_std or 1) if self.do_normalize else (0, 1)
        factor, offset = (self.rescale_factor, self.rescale_offset) if self.do_rescale else (1, False)
        again = (self.image_std or 1) if self.include_top else 1
        resized = size = _sides(self.size)
        crop, stretch = (1.0, 1.0), not getattr(self.size, "shortest_edge", None)
        if resized and self.do_center_crop and (size := _sides(self.crop_size) or resized):
            crop = size[0] / resized[0], size[1] / resized[1]
            stretch = stretch and not isinstance(self.size, int)  # A lone number is then the shorter side.
        elif size and self.crop_pct:
            stretch = size[0] >= _WARPED_FROM
            crop = crop if stretch else (self.crop_pct, self.crop_pct)
        layout: dict[str, Any] = {
            "size": size,
            "crop": crop,
            "stretch": stretch,
            "bgr": self.do_flip_channel_order,
        }
        layout["interpolation"] = "bicubic" if self.resample == 3 else "bilinear"
        return _scaling(np.add(mean, offset), np.multiply(std, again), factor, **layout)


class _Timm(_Settings):
    mean: _Means | None = None
    std: _Deviations | None = None
    input_size: tuple[int, _Side, _Side] | None = None
    crop_pct: _Share = 0.875
    crop_mode: str = "center"
    interpolation: str = "bicubic"

    def scaling(self) -> Scaling | None:
        if self.mean is None or self.std is None:
            return None
        size, stretch = self.input_size and self.input_size[1:], self.crop_mode == "squash"
        layout: dict[str, Any] = {"size": size, "crop": (self.crop_pct,) * 2, "stretch": stretch}
        layout["rounds_to_even"] = True
        layout["interpolation"] = "bilinear" if self.interpolation == "bilinear" else "bicubic"
        return _scaling(self.mean, self.std, 1 / 255, **layout)


class _Config(_Timm):
    """The config.json of either. Older versions of timm do not nest their settings."""

    pretrained_cfg: _Timm | None = None
    id2label: dict[int, str] | None = None
    label_names: list[str] | dict[int, str] | None = None


def _scaling(mean: Any, std: Any, factor: float, **layout: Any) -> Scaling:
    mean, std = ((np.atleast_1d(each) / factor).tolist() for each in np.broadcast_arrays(mean, std))
    return Scaling(mean=mean, std=std, **layout)


Settings = TypeVar("Settings", bound=_Settings)


def _beside(model: Path, name: str) -> Path:
    """The Hub's repositories keep ONNX files in a folder of that name, and their settings above it."""
    folder = model.absolute().parent
    return folder.parent / name if folder.name == "onnx" and not (folder / name).is_file() else folder / name


def _read(path: Path, kind: type[Settings]) -> Settings:
    if not path.is_file():
        return kind()
    with reading(path):
        try:
            settings = json.loads(path.read_bytes())
            return kind.model_validate(settings if isinstance(settings, dict) else {})
        except ValidationError as failure:
            error = failure.errors()[0]
            reason = f"its '{error['loc'][0]}' cannot be {error['input']!r:.60}"
        except (ValueError, RecursionError):
            reason = "it is not valid JSON"
        raise ValueError(f"{reason}. Correct it, or move it away from the model.")


def read_scaling(model: Path) -> Scaling | None:
    """None if no file beside the model tells."""
    processor = _read(path := _beside(model, "preprocessor_config.json"), _Processor)
    if processor.model_fields_set & {"size", "image_mean", "rescale_factor"}:
        with reading(path):
            return processor.scaling()
    config = _read(_beside(model, "config.json"), _Config)
    return (config.pretrained_cfg or config).scaling()


def read_labels(model: Path) -> list[str] | None:
    """Where two classes share a name, as ImageNet's cranes do, each gets its number too."""
    config = _read(_beside(model, "config.json"), _Config)
    if not (labels := config.id2label or config.label_names):
        return None
    names = labels if isinstance(labels, list) else [labels.get(n, str(n)) for n in range(len(labels))]
    counts = Counter(names)
    return [f"{name} ({n})" if counts[name] > 1 else name for n, name in enumerate(names)]
