"""The config for photos with boxes."""

from itertools import chain
from pathlib import Path

from cltrain.data.boxes.annotations import start_of
from cltrain.data.boxes.coco import looks_like_coco
from cltrain.data.boxes.reader import COCO, YOLO, box_format, read_boxes
from cltrain.data.boxes.yolo import settings_in
from cltrain.data.images.files import walk_files, walk_images
from cltrain.data.images.layouts import by_split, find_masks
from cltrain.data.images.loading import survey, usual_channels
from cltrain.data.sources.boxes import classes_of, count_objects, suitable_size, training_photos
from cltrain.errors import InputError
from cltrain.scaffold.base import Proposal, Request
from cltrain.scaffold.fine_tuning import RESNET
from cltrain.scaffold.images import quietly, shape_finding, shape_options, source_section
from cltrain.scaffold.networks import batches, model
from cltrain.spec.problems import listed
from cltrain.tasks.detection import Detection

_PHOTOS_SEEN, _FEWEST_EPOCHS, _MOST_EPOCHS = 12_000, 20, 150
"""At the usual size, that many photos should take two CPU cores under half an hour."""
_EXPORTED = ("labelmap.txt", "obj.names", "notes.json")
"""Labelling tools write these. The folders of their photos are those of the upload, and no classes."""
_AUGMENT = """\
  augment:
    - mosaic: {scale: [0.7, 1.4], p: 0.5}    # joins four photos, and scales them
    - random_flip    # remove it if a mirrored image means something else
    # - random_flip: vertical    # helps where photos have no top, as under a microscope or from the air
    - color_jitter: {brightness: 0.2, contrast: 0.2, saturation: 0.2}
"""


def propose_for_boxes(request: Request) -> Proposal | None:
    if not isinstance(request.task, Detection) and (
        request.task or request.targets or not _is_meant(request.data)
    ):
        return None
    if request.targets:
        raise InputError("--target names a table's column, and detection learns from boxes. Leave it out.")
    parts = read_boxes(request.data)
    train, classes = training_photos(request.data, parts), classes_of(parts)
    shape = (*suitable_size(train), usual_channels(survey([photo.file for photo in train])))
    counts, ignored = count_objects(train), sum(box.is_ignored for x in train for box in x.boxes)
    findings = [
        f"Images with boxes in {box_format(request.data)} format: "
        + ", ".join(f"{len(part):,} {name}" for name, part in parts.items()),
        f"Objects to train on: {listed([f'{counts[name]:,} {name}' for name in classes])}",
        *[f"Boxes marked difficult or iscrowd, which are ignored: {ignored:,}"] * bool(ignored),
        shape_finding(shape),
    ]
    options = shape_options(shape, "each image is stretched to this; larger finds smaller objects")
    text = source_section("boxes", [f"path: {request.path()}", *options])
    text += batches(Detection(), len(train), 32, 8) + _AUGMENT
    advice = RESNET.obstacle() if shape[2] in (1, 3) else "Pretrained networks take only grey or colour."
    if advice:
        text += f"# {advice}\n" + model(["detector"])
    else:
        text += model([f"detector: {{backbone: {RESNET.name}}}    # downloaded once, {RESNET.megabytes} MB"])
    epochs = min(max(round(_PHOTOS_SEEN / len(train)), _FEWEST_EPOCHS), _MOST_EPOCHS)
    text += "optimizer:\n  adamw: {lr: 3e-3, weight_decay: 0.05}\nscheduler:\n  cosine: {warmup_epochs: 2}\n"
    text += f"train:\n  epochs: {epochs}\n  clip_norm: 10\n"
    return Proposal(text, [*findings, advice or f"It starts from the pretrained {RESNET.name}."])


def _is_tools_own(path: Path) -> bool:
    """CVAT's and Label Studio's own formats are not read, and the source says what to export instead."""
    is_markup = path.suffix.lower() in (".xml", ".json")
    return is_markup and any(sign in start_of(path) for sign in (b"<box label=", b'"rectanglelabels"'))


def _is_meant(path: Path) -> bool:
    """Some sets have boxes beside their masks or their folders of classes, which then come first."""
    kind = box_format(path)
    if not path.is_dir():
        return kind == YOLO or _is_tools_own(path) or (kind == COCO and looks_like_coco(start_of(path)))
    if not (kind or any(map(_is_tools_own, chain(path.glob("*.xml"), path.glob("*.json"))))):
        return False
    with quietly():
        files = list(walk_images(path))
        folders = {file.folders[0] for file in by_split(files).get("train", ()) if file.folders}
        is_export = kind == COCO or any(walk_files(path, _EXPORTED.__contains__))
        return bool(kind == YOLO and settings_in(path)) or not (
            (len(folders) > 1 and not is_export) or (files and find_masks(files))
        )
