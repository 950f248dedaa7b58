"""Images with their targets, as splits."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from cltrain.data.description import DataDescription
from cltrain.data.holdout import TableRows
from cltrain.data.images.files import ImageFile, list_images
from cltrain.data.images.folders import by_split, class_of, in_class_folders
from cltrain.data.images.loading import load_images, settle_broken
from cltrain.data.labelled import class_numbers
from cltrain.data.origins import Origins
from cltrain.data.splits import Split
from cltrain.engine.graph.dtypes import Array
from cltrain.errors import InputError

_log = logging.getLogger(__name__)
SKIP_ADVICE = ", or give the source 'skip_broken: true'"


class Listed(NamedTuple):
    """A split before its images are decoded."""

    files: Sequence[ImageFile]
    targets: Array | None
    labels: TableRows | None = None


def load_listed(
    root: Path,
    parts: Mapping[str, Listed],
    shape: tuple[int, ...],
    skip: bool,
    advice: str = "",
    key: str = "",
) -> dict[str, Split]:
    """All splits are read before any broken file is reported, so that one error names them all."""
    decoded = {name: load_images(root, (name, key), part.files, shape) for name, part in parts.items()}
    broken = [line for each in decoded.values() for line in each.broken]
    usable = bool(next(iter(decoded.values())).kept)
    settle_broken(broken, skip and usable, advice if usable else "")
    return {
        name: Split(
            decoded[name].rows,
            None if targets is None else targets[decoded[name].kept],
            labels and labels._replace(rows=labels.rows[decoded[name].kept]),
            Origins.of_files([files[item].relative for item in decoded[name].kept]),
        )
        for name, (files, targets, labels) in parts.items()
        if decoded[name].kept
    }


def part_to_score(root: Path, files: Sequence[ImageFile]) -> tuple[str, list[ImageFile]]:
    """All of a plain folder; of one with splits, test or else validation."""
    parts = by_split(files)
    name = next(name for name in ("test", "validation", "train") if name in parts)
    if len(parts) > 1:
        _log.info("Scoring the %s images of %s", name, root)
    return name, parts[name]


def labelled_folder(root: Path, description: DataDescription, skip: bool = False) -> Split:
    """A folder for each class, for a trained model."""
    name, files = part_to_score(root, list_images(root))
    targets = None
    if not description.target_is_input:
        if description.target_kind != "classes" or description.positions:
            raise InputError(
                f"{root}: folders give an image one class, but the model gives {description.summary()}."
            )
        if not any(file.folders for file in files):
            raise InputError(f"{root}: expected a folder for each class, found only loose images. Sort them.")
        files = in_class_folders(files)
        targets = class_numbers([class_of(file) for file in files], description.classes, root)
    return load_listed(root, {name: Listed(files, targets)}, description.input_shape, skip)[name]
