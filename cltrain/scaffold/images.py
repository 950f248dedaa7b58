"""Configs for images: a network and a schedule that follow their number and size."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from cltrain.data.description import DataDescription, Decoding, Target
from cltrain.data.images.decode import BrokenImage, decode_all, read_image
from cltrain.data.images.files import ImageFile, is_image_name, list_images, walk_images
from cltrain.data.images.label_table import ROBOFLOW_CLASSES, LabelTable, file_column, names_images, tables_in
from cltrain.data.images.layouts import (
    by_class,
    by_split,
    find_masks,
    has_table_of_boxes,
    in_order,
    is_image_folder,
    pair,
    refuse_rival_masks,
    split_named,
    training_files,
    without_masks,
)
from cltrain.data.images.loading import fit_images, survey, usual_channels, usual_size
from cltrain.data.images.masks import MaskClasses, value_name
from cltrain.data.splits import Split
from cltrain.data.tables.cells import Cells
from cltrain.data.tables.reader import TABLE_SUFFIXES, read_table, table_chunks
from cltrain.data.tables.values import ValueReader
from cltrain.data.targets.arrays import read_targets
from cltrain.data.targets.tables import table_targets
from cltrain.errors import InputError
from cltrain.scaffold import fine_tuning
from cltrain.scaffold.base import Proposal, Request, scalar
from cltrain.scaffold.fine_tuning import Recipe
from cltrain.scaffold.networks import image_recipe, mask_recipe
from cltrain.scaffold.tables import propose_for_photo_table
from cltrain.spec.problems import listed
from cltrain.tasks import Task

_MOST_DECODED = 1000
_USUAL_IGNORED = 255


def propose_for_images(request: Request) -> Proposal | None:
    if not request.data.is_dir():
        if is_image_name(request.data.name):
            raise InputError(
                f"{request.data}: expected a folder with a folder of images for each class, found one image."
            )
        return _for_table_beside_images(request)
    files = list_images(request.data)
    may_segment = request.task.draws_masks if request.task else not request.targets
    if may_segment and (found := find_masks(files)):
        refuse_rival_masks(files, *found)
        return _for_masks(request, pair(*found))
    with quietly():
        has_classes = len({file.folders[0] for file in by_split(files).get("train", ()) if file.folders}) > 1
    if not has_classes and not request.targets and has_table_of_boxes(request.data):
        raise InputError(
            f"{request.data} holds boxes for object detection in a CSV file, which cltrain does not read. "
            "Export them as Pascal VOC, YOLO or COCO."
        )
    # Beside folders of classes, a table counts only if `--target` asks for it.
    if (request.targets or not has_classes) and (table := _table_of(request, files)):
        return _for_table(request, table, request.data, files)
    if request.targets:
        raise InputError(f"--target names a table's column, but {request.data} holds no table of its images.")
    return _for_classes(request, without_masks(request.data, files))


def _for_classes(request: Request, files: Sequence[ImageFile]) -> Proposal:
    parts = by_split(files)
    if not (labelled := by_class(request.data, parts)):
        deepest = max((file.folders for file in parts["train"]), key=len)
        if deepest[1:] and (inner := request.data / deepest[0]).is_dir():  # As archives unpack.
            return _for_classes(replace(request, data=inner), without_masks(inner, list_images(inner)))
        raise InputError(
            f"{request.data}: expected a folder of images for each class, such as cats/ and dogs/; "
            "or the folders images/ and masks/; or a table of file names and labels. "
            f"Found {'one class' if deepest else 'only loose images'}."
        )
    classes = in_order(labelled["train"].values())
    counts = ", ".join(f"{len(part):,} {name}" for name, part in labelled.items())
    findings = [f"Images: {counts}", f"Classes: {len(classes):,} ({listed(classes)})"]
    # Folders that are named by numbers can serve regression.
    about, numbers = DataDescription(input_shape=(1,), classes=classes), np.arange(len(classes))
    task = request.task_for(read_targets(about, {"train": Split(numbers, numbers)}, request.reading)[0])
    return _for_labels(request, request.data, list(labelled["train"]), [], findings, task)


def _for_table_beside_images(request: Request) -> Proposal | None:
    if request.data.suffix.lower() not in TABLE_SUFFIXES or not (start := _start_of(request.data, request)):
        return None
    root = request.data.parent
    # Any other folder beside a table may be huge, and have nothing to do with it.
    likely = [each for each in root.glob("*/") if is_image_folder(each.name) or split_named(each.name)[0]]
    with quietly():
        nearby = [file for folder in likely if folder.is_dir() for file in walk_images(folder)]
        if not names_images(start, nearby) or not next(walk_images(root), None):
            return None
    return _for_table(request, request.data, root, list_images(root))


def _table_of(request: Request, files: Sequence[ImageFile]) -> Path | None:
    """The folder's table of labels, or else its training folder's."""
    trained = [
        each for each in request.data.glob("*/") if each.is_dir() and split_named(each.name)[0] == "train"
    ]
    starts = {
        table: _start_of(table, request) for each in (request.data, *trained) for table in tables_in(each)
    }
    tables = [
        table
        for table, start in starts.items()
        if start is None or (len(start.names) > 1 and file_column(start, files, request.targets))
    ]
    tables = [table for table in tables if split_named(table.stem)[0] != "test"] or tables
    if len(tables) > 1:
        raise InputError(
            f"{request.data} holds several tables. Give init the one with the labels, such as {tables[0]}."
        )
    return tables[0] if tables else None


def _start_of(table: Path, request: Request) -> Cells | None:
    """A first look. Whoever then reads the table tells of its faults."""
    with quietly(), suppress(InputError):
        return next(table_chunks(table, request.layout, request.targets))
    return None


@contextmanager
def quietly() -> Iterator[None]:
    logger = logging.getLogger("cltrain.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def _for_table(request: Request, path: Path, root: Path, files: Sequence[ImageFile]) -> Proposal:
    start = _start_of(path, request) if path.name != ROBOFLOW_CLASSES else None
    column = start and file_column(start, files, request.targets)
    if column and (proposal := propose_for_photo_table(replace(request, data=path), column)):
        return proposal
    table = LabelTable.read(path, files, expected=request.targets, layout=request.layout)
    names = table.targets(request.targets)
    rows, facts, _ = table_targets(table.cells, names, ValueReader(request.layout.decimal), request.reading)
    task = request.task_for(Target(**facts))
    target = scalar(names[0]) if len(names) == 1 else f"[{', '.join(map(scalar, names))}]"
    options = [f"labels: {request.path(path)}", f"column: {scalar(table.column)}", f"target: {target}"]
    options += request.layout_options(table.cells.guessed)
    findings = [
        f"Images with a label: {len(rows):,}, named by the column '{table.column}' of {path}",
        f"Task: {task.type_name}, of {listed(facts.get('classes') or names)}",
    ]
    return _for_labels(request, root, training_files(root, by_split(table.files)), options, findings, task)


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
    scratch = Recipe(size, image_recipe((*size, usual_channels(headers)), len(files), task), [])
    size, recipe, remarks, resizing = _chosen(fine_tuning.for_labels(headers, len(files), task), scratch)
    shape = (*size, usual_channels(headers))
    source = [
        f"path: {request.path(root)}",
        *options,
        *shape_options(shape, "each image is stretched to this; see the option resize"),
        *resizing,
    ]
    if broken := _broken(files, shape):
        source.append("# skip_broken: true    # goes on without the images that cannot be read")
        remarks += [
            f"{len(broken):,} of the images cannot be read. Before training, mend or remove them, "
            "or take the # off the config's line 'skip_broken':",
            *(f"  {line}" for line in broken),
        ]
    return Proposal(
        source_section("image_folder", source) + recipe, [*findings, shape_finding(shape), *remarks]
    )


def _chosen(pretrained: Recipe | str | None, scratch: Recipe) -> Recipe:
    if isinstance(pretrained, str):
        return Recipe(scratch.size, f"{scratch.config}# {pretrained}\n", [pretrained])
    return pretrained or scratch


def _broken(files: Sequence[ImageFile], shape: tuple[int, ...]) -> list[str]:
    """Only decoding finds them, so a large folder's are left for `fit` to name."""
    if len(files) > _MOST_DECODED:
        return []
    decoding = fit_images(files).images or Decoding()
    results = decode_all(lambda file: read_image(file.path, shape, decoding), files)
    return [str(result) for result in results if isinstance(result, BrokenImage)]


def _for_masks(request: Request, partners: dict[ImageFile, ImageFile]) -> Proposal:
    root, parts = request.data, by_split(list(partners))
    files = training_files(root, parts)
    headers = survey(files)
    height, width = (max(8, side // 8 * 8) for side in usual_size(headers, 96 if len(files) < 2000 else 128))
    task, channels = request.task_for(Target(target_shape=(height, width))), usual_channels(headers)
    scratch = Recipe((height, width), mask_recipe((height, width, channels), len(files), task), [])
    size, recipe, remarks, _ = _chosen(fine_tuning.for_masks(headers, len(files), task), scratch)
    shape = (*size, channels)
    values = list(MaskClasses.find(root, list(partners.values())).values)
    images, masks = (
        Path(os.path.commonpath([Path(file.path).parent for file in each]))
        for each in (partners, partners.values())
    )
    source = [f"images: {request.path(images)}", f"masks: {request.path(masks)}"]
    if images.is_relative_to(masks) or masks.is_relative_to(images):
        source = [f"images: {request.path(root)}    # with their masks"]
    source += shape_options(
        shape,
        "each image is stretched to this" + "; keep it a multiple of 8" * recipe.startswith(scratch.config),
    )
    counts = ", ".join(f"{len(part):,} {name}" for name, part in parts.items())
    example = " with ".join(os.path.relpath(each.path, root) for each in next(iter(partners.items())))
    findings = [f"Images with masks: {counts}, such as {example}", shape_finding(shape)]
    findings.append(f"Values in the masks: {listed([*map(value_name, values)])}")
    if (table := Path(files[0].path).with_name(ROBOFLOW_CLASSES)).is_file():
        cells = read_table(table)
        names = zip(cells.column(cells.names[0]), cells.column(cells.names[-1]), strict=True)
        source.append(
            f"classes: {{{', '.join(f'{scalar(value)}: {scalar(name)}' for value, name in names)}}}"
        )
    if len(values) > 2 and values == [*range(len(values) - 1), _USUAL_IGNORED]:
        source.append(
            f"ignore: {_USUAL_IGNORED}    # usually unlabelled pixels; remove this line if it is a class"
        )
        findings.append(f"The value {_USUAL_IGNORED} is taken for unlabelled pixels, and ignored.")
    return Proposal(source_section("image_masks", source) + recipe, [*findings, *remarks])


def source_section(name: str, options: Sequence[str]) -> str:
    return f"data:\n  source:\n    {name}:\n" + "".join(f"      {option}\n" for option in options)


def shape_options(shape: tuple[int, int, int], comment: str) -> list[str]:
    size = shape[0] if shape[0] == shape[1] else list(shape[:2])
    return [f"size: {size}    # {comment}", f"channels: {shape[2]}"]


def shape_finding(shape: tuple[int, int, int]) -> str:
    bands = {1: "grey", 3: "in colour"}.get(shape[2], f"in {shape[2]} bands")
    return f"Input: {shape[0]} by {shape[1]}, {bands}"
