"""Test-time augmentation: a model's mean output over mirrored and shifted views of each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cltrain.data.augment.geometric import RandomAffine, RandomCrop, RandomFlip, RandomResizedCrop
from cltrain.data.features import Imported
from cltrain.engine import Tensor, constant, gather, maximum, sqrt
from cltrain.engine.graph.dtypes import Array, Shape
from cltrain.engine.graph.tensor import origin
from cltrain.errors import InputError
from cltrain.experiment.config import Experiment
from cltrain.experiment.pipeline import Pipeline
from cltrain.nn.building.tracing import INFERENCE, Mode
from cltrain.nn.network import Forward, Tensors
from cltrain.tasks import Task
from cltrain.tasks.heads import before_activation


class View(NamedTuple):
    """An image is mirrored first, and then shifted along its diagonal."""

    vertical: bool
    horizontal: bool
    shift: int

    @property
    def weight(self) -> float:
        """The two shifts together count as much as the image in its place."""
        return 0.5 if self.shift else 1.0

    def sources(self, axis: int, length: int) -> Array:
        """For each of its rows or columns, the image's. Beyond the edge lies the mirror image."""
        shifted = (length - 1 - abs(length - 1 - abs(np.arange(length) + self.shift))).clip(0)
        return length - 1 - shifted if self[axis] else shifted

    def places(self, axis: int, length: int) -> Array:
        """For each of the image's rows or columns, its own. One that it lacks lies outside."""
        return (np.arange(length)[::-1] if self[axis] else np.arange(length)) - self.shift


@dataclass(frozen=True, kw_only=True)
class Averaged(Pipeline):
    """All views of a batch run as one larger batch."""

    views: Sequence[View]

    @property
    def summary(self) -> str:
        ways = {
            "mirrored left to right": any(view.horizontal for view in self.views),
            "mirrored top to bottom": any(view.vertical for view in self.views),
            "shifted by a pixel": any(view.shift for view in self.views),
        }
        return f"{len(self.views)} views of each image: {', '.join(way for way in ways if ways[way])}"

    def forward(self, weights: Tensors | None, raw: Tensors, mode: Mode = INFERENCE) -> Forward:
        images = _images(self)
        with origin("views"):
            seen = {k: self._seen(x, images[k]) if k in images else self._repeated(x) for k, x in raw.items()}
        forward = super().forward(weights, seen, mode)
        with origin("views"):
            outputs = {
                name: before_activation([forward.outputs[name]], partial(self._mean, task))
                for name, task in self.tasks.items()
            }
        return forward._replace(outputs=outputs)

    def _repeated(self, x: Tensor) -> Tensor:
        return x[:, None].broadcast_to((x.shape[0], len(self.views), *x.shape[1:])).reshape(-1, *x.shape[1:])

    def _seen(self, x: Tensor, channels_first: bool) -> Tensor:
        x = x.permute(0, 2, 3, 1) if channels_first else x
        batch, height, width, channels = x.shape
        rows, columns = (np.array([view.sources(a, x.shape[1 + a]) for view in self.views]) for a in (0, 1))
        pixels = constant(rows[:, :, None] * width) + constant(columns[:, None])
        seen = gather(x.reshape(batch, -1, channels), pixels, 1).reshape(-1, height, width, channels)
        return seen.permute(0, 3, 1, 2) if channels_first else seen

    def _mean(self, task: Task, outputs: Sequence[Tensor]) -> Tensor:
        by_view = outputs[0].reshape(-1, len(self.views), *outputs[0].shape[1:])
        shares = np.array([view.weight for view in self.views])[:, None]
        if by_view.ndim == 5 and any(_images(self).values()):
            return self._mean_of_maps(by_view.permute(0, 1, 3, 4, 2), shares).permute(0, 3, 1, 2)
        if by_view.ndim == 5:
            return self._mean_of_maps(by_view, shares)
        shares /= shares.sum()
        mean = (by_view * shares).sum(1)
        if not task.compares_samples:
            return mean
        # The mean of embeddings is shorter than they are, and those of unit length must keep it.
        return mean * ((_length(by_view) * shares).sum(1) / maximum(_length(mean), 1e-12))

    def _mean_of_maps(self, maps: Tensor, shares: Array) -> Tensor:
        """Each is moved back first. At the border, only the views that show a pixel count for it."""
        batch, count, height, width, channels = maps.shape
        rows, columns = (np.array([view.places(a, maps.shape[2 + a]) for view in self.views]) for a in (0, 1))
        own_rows, own_columns = rows.clip(0, height - 1), columns.clip(0, width - 1)
        starts = (np.arange(count)[:, None] * height + own_rows) * width
        pixels = constant(starts[:, :, None]) + constant(own_columns[:, None])
        weight = constant((shares * (rows == own_rows))[:, :, None]) * constant(
            (columns == own_columns)[:, None]
        )
        moved = gather(maps.reshape(batch, -1, channels), pixels, 1)
        return (moved * (weight / weight.sum(0))[..., None]).sum(1)


def _length(x: Tensor) -> Tensor:
    return sqrt((x * x).sum(-1, keepdims=True))


def _channels_last(shape: Shape, channels_first: bool) -> Shape:
    return (*shape[1:], shape[0]) if channels_first else shape


def _images(pipeline: Pipeline) -> dict[str, bool]:
    """The inputs that are images, each with whether its channels come first."""
    schema = pipeline.schema
    if schema.dialect or pipeline.network.reads_ids:
        return dict.fromkeys(schema.images, False)
    return {
        name: isinstance(feature, Imported) and feature.channels_first
        for name, feature in schema.features.items()
        if name in schema.inputs and len(schema.inputs[name].shape) == 3
    }


def averaged(pipeline: Pipeline, experiment: Experiment | None, path: Path) -> Averaged:
    """With the views under which this model's answers should hold. Raises an InputError if there are none."""
    images, features = _images(pipeline), pipeline.schema.features
    if not images:
        raise InputError(f"--tta mirrors and shifts images, and {path} takes none. Leave it out.")
    augmentations = experiment.data.augment if experiment else []
    flips = " ".join(each.mode for each in augmentations if isinstance(each, RandomFlip))
    shapes = [
        _channels_last(pipeline.schema.inputs[name].shape, is_first) for name, is_first in images.items()
    ]
    is_published = any(isinstance(each, Imported) and each.scaling for each in features.values())
    if is_published and shapes[0][2] == 3:  # Such models of photos have learned from mirrored ones.
        flips = "horizontal"
    learned_shifts = any(
        isinstance(each, RandomCrop | RandomResizedCrop)
        or (isinstance(each, RandomAffine) and each.translate)
        for each in augmentations
    )
    shifts = True
    for task in pipeline.tasks.values():
        size = _channels_last(task.shape, any(images.values()))[:2]
        is_map = len(task.shape) == 3 and all(shape[:2] == size for shape in shapes)
        if task.lists or (len(task.shape) > 1 and not is_map):
            found = task.lists or f"outputs of the shape {task.shape}"
            raise InputError(
                f"--tta averages outputs for a whole image or for each of its pixels, and {path} gives "
                f"{found}. Leave it out."
            )
        shifts &= is_map or learned_shifts or task.propose().is_invariant
    if not (flips or shifts):
        raise InputError(
            f"--tta needs answers that a flip or a shift leaves alone, and the numbers of {path} may be "
            "positions. Leave it out, or train with random_flip or random_crop."
        )
    mirrors = ([False, True] if way in flips else [False] for way in ("vertical", "horizontal"))
    views = [View(v, h, by) for v, h in product(*mirrors) for by in ([0, -1, 1] if shifts else [0])]
    return Averaged(pipeline.schema, pipeline.network, pipeline.objective, views=views)
