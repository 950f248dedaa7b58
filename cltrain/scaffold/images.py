"""Configs for images: a network and a schedule that follow their number and size."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cltrain.data.description import DataDescription, Target
from cltrain.data.images.decode import BrokenImage, decode_all, read_image, read_mask
from cltrain.data.images.files import (
    ImageFile,
    by_split,
    class_of,
    find_mask_folders,
    in_class_folders,
    in_order,
    is_image_name,
    list_images,
    split_named,
    walk_images,
)
from cltrain.data.images.label_table import LabelTable, file_column, names_images, tables_in
from cltrain.data.images.loading import survey, usual_channels, usual_size
from cltrain.data.images.masks import class_name, pair
from cltrain.data.splits import Split
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.reader import TABLE_SUFFIXES, table_chunks
from cltrain.data.tables.values import ValueReader
from cltrain.data.targets.arrays import read_targets
from cltrain.data.targets.tables import table_targets
from cltrain.errors import InputError
from cltrain.scaffold import fine_tuning
from cltrain.scaffold.base import Proposal, Request, scalar
from cltrain.scaffold.networks import image_recipe, mask_recipe
from cltrain.scaffold.tables import propose_for_photo_table
from cltrain.spec.problems import listed
from cltrain.tasks import Task

_MASKS_SURVEYED, _MOST_DECODED = 50, 1000
_USUAL_IGNORED = 255


def propose_for_images(request: Request) -> Proposal | None:
    if not request.data.is_dir():
        if is_image_name(request.data.name):
            raise InputError(
                f"{request.data}: expected a folder with a folder of images for each class, found one image."
            )
        return _for_table_beside_images(request)
    if proposal := _for_folder_with_table(request):
        return proposal
    if request.targets:
        raise InputError(f"--target names a table's column, but {request.data} holds no table of its images.")
    trained = (each for each in request.data.glob("*/") if split_named(each.name) == "train")
    if folders := next(filter(None, map(find_mask_folders, (request.data, *trained))), None):
        return _for_masks(request, *folders)
    parts = by_split(list_images(request.data))
    classes = in_order(class_of(file) for file in parts["train"] if file.folders)
    if len(classes) < 2:
        inner = (
            f" Did you mean {request.data / classes[0]}?"
            if any(len(file.folders) > 1 for file in parts["train"])
            else ""
        )
        raise InputError(
            f"{request.data}: expected a folder of images for each class, such as cats/ and dogs/; "
            "or the folders images/ and masks/; or a table of file names and labels. "
            f"Found {'one class' if classes else 'only loose images'}.{inner}"
        )
    parts = {name: in_class_folders(part) for name, part in parts.items()}
    counts = ", ".join(f"{len(part):,} {name}" for name, part in parts.items())
    findings = [f"Images: {counts}", f"Classes: {len(classes):,} ({listed(classes)})"]
    return _for_labels(
        request,
        request.data,
        parts["train"],
        [],
        findings,
        request.task_for(_folder_target(request, classes)),
    )


def _folder_target(request: Request, classes: Sequence[str]) -> Target:
    """Folders that are named by numbers can serve regression."""
    about = DataDescription(input_shape=(1,), classes=tuple(classes))
    return read_targets(
        about, {"train": Split(np.arange(len(classes)), np.arange(len(classes)))}, request.reading
    )[0]


def _for_table_beside_images(request: Request) -> Proposal | None:
    if request.data.suffix.lower() not in TABLE_SUFFIXES:
        return None
    start = _start_of(request.data, request)
    if start is None or not names_images(start) or not next(walk_images(request.data.parent), None):
        return None
    return _for_table(request, request.data, request.data.parent)


def _for_folder_with_table(request: Request) -> Proposal | None:
    """Beside folders of classes, a table counts only if `--target` asks for it."""
    if not (tables := tables_in(request.data)):
        return None
    with _quietly():
        files = list_images(request.data)
        classes = {file.folders[0] for file in by_split(files)["train"] if file.folders}
    if len(classes) > 1 and not request.targets:
        return None
    starts = {table: _start_of(table, request) for table in tables}
    tables = [
        table
        for table, start in starts.items()
        if start is None or file_column(start, files, request.targets)
    ]
    if len(tables) > 1:
        raise InputError(
            f"{request.data} holds several tables. Give init the one with the labels, such as {tables[0]}."
        )
    return _for_table(request, tables[0], request.data) if tables else None


def _start_of(table: Path, request: Request) -> Cells | None:
    """A first look. Whoever then reads the table tells of its faults."""
    with _quietly(), suppress(InputError):
        return next(table_chunks(table, request.layout, request.targets))
    return None


@contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("cltrain.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _for_table(request: Request, path: Path, root: Path) -> Proposal:
    if proposal := propose_for_photo_table(replace(request, data=path)):
        return proposal
    table = LabelTable.read(path, list_images(root), expected=request.targets, layout=request.layout)
    names = table.targets(request.targets)
    rows, facts, _ = table_targets(table.cells, names, ValueReader(request.layout.decimal), request.reading)
    target = scalar(names[0]) if len(names) == 1 else f"[{', '.join(map(scalar, names))}]"
    options = [f"labels: {request.path(path)}", f"column: {scalar(table.column)}", f"target: {target}"]
    options += request.layout_options(table.cells.guessed)
    findings = [
        f"Images with a label: {len(rows):,}, named by the column '{table.column}' of {path}",
        f"Task: {facts['task']}, of {listed(facts.get('classes') or names)}",
    ]
    return _for_labels(request, root, table.files, options, findings, request.task_for(Target(**facts)))


def _for_labels(
    request: Request,
    root: Path,
    files: Sequence[ImageFile],
    options: Sequence[str],
    findings: Sequence[str],
    task: Task,
) -> Proposal:
    headers = survey(files)
    # Few images cannot teach fine detail, and their owner may have only a CPU.
    size = usual_size(headers, 64 if len(files) < 2000 else 96 if len(files) < 10_000 else 128)
    shape = (*size, usual_channels(headers))
    recipe, remarks = image_recipe(shape, len(files), task), []
    if fine_tuning.suits(headers, len(files), task):
        if advice := fine_tuning.obstacle():
            recipe, remarks = f"{recipe}# {advice}\n", [advice]
        else:
            side = fine_tuning.side(headers)
            shape, recipe = (side, side, shape[2]), fine_tuning.recipe(len(files), task)
            remarks = [f"Few images, so it fine-tunes the pretrained {fine_tuning.WEIGHTS}."]
    source = [
        f"path: {request.path(root)}",
        *options,
        *_shape_options(shape, "each image's middle is resized to this"),
    ]
    if broken := _broken(files, shape):
        source.append("# skip_broken: true    # goes on without the images that cannot be read")
        remarks += [
            f"{len(broken):,} of the images cannot be read. Before training, mend or remove them, "
            "or take the # off the config's line 'skip_broken':",
            *(f"  {line}" for line in broken),
        ]
    return Proposal(_source("image_folder", source) + recipe, [*findings, _shape_finding(shape), *remarks])


def _broken(files: Sequence[ImageFile], shape: tuple[int, ...]) -> list[str]:
    """Only decoding finds them, so a large folder's are left for `fit` to name."""
    if len(files) > _MOST_DECODED:
        return []
    results = decode_all(lambda file: read_image(file.path, shape), files)
    return [str(result) for result in results if isinstance(result, BrokenImage)]


def _for_masks(request: Request, images: Path, masks: Path) -> Proposal:
    paired, partners = pair(images, masks)
    files = by_split(paired)["train"]
    headers = survey(files)
    height, width = (max(8, side // 8 * 8) for side in usual_size(headers, 96 if len(files) < 2000 else 128))
    shape = (height, width, usual_channels(headers))
    sampled = [file.path for file in files[:: -(-len(files) // _MASKS_SURVEYED)]]
    read = decode_all(lambda path: read_mask(partners[path], shape[:2], path), sampled)
    values = sorted(
        {int(value) for mask in read if isinstance(mask, np.ndarray) for value in np.unique(mask)}
    )
    source = [f"images: {request.path(images)}", f"masks: {request.path(masks)}"]
    source += _shape_options(shape, "each image is stretched to this; keep it a multiple of 8")
    findings = [f"Images with masks: {len(paired):,}, in {images} and {masks}", _shape_finding(shape)]
    findings.append(f"Values in {len(sampled)} of the masks: {listed([*map(class_name, values)])}")
    if len(values) > 2 and values == [*range(len(values) - 1), _USUAL_IGNORED]:
        source.append(
            f"ignore: {_USUAL_IGNORED}    # usually unlabelled pixels; remove this line if it is a class"
        )
        findings.append(f"The value {_USUAL_IGNORED} is taken for unlabelled pixels, and ignored.")
    return Proposal(
        _source("image_masks", source)
        + mask_recipe(shape, len(files), request.task_for(Target(target_shape=shape[:2]))),
        findings,
    )


def _source(name: str, options: Sequence[str]) -> str:
    return f"data:\n  source:\n    {name}:\n" + "".join(f"      {option}\n" for option in options)


def _shape_options(shape: tuple[int, int, int], comment: str) -> list[str]:
    size = shape[0] if shape[0] == shape[1] else list(shape[:2])
    return [f"size: {size}    # {comment}", f"channels: {shape[2]}"]


def _shape_finding(shape: tuple[int, int, int]) -> str:
    return f"Input: {shape[0]} by {shape[1]}, {'grey' if shape[2] == 1 else 'in colour'}"
