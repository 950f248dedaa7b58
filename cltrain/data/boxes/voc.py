"""Pascal VOC: an XML file for each photo, and lists of the splits in ImageSets/Main."""

import re
from pathlib import Path
from xml.etree import ElementTree

from cltrain.data.boxes.annotations import (
    WITH_IMAGES,
    Box,
    Parts,
    Photo,
    PhotoIndex,
    by_folder,
    by_list,
    class_name,
    is_set,
    listed_photos,
    number,
    read_text,
    split_lists,
    steps_of,
    turned,
)
from cltrain.data.images.files import ImageFile, is_image_name, walk_files, warn_left_out
from cltrain.errors import InputError
from cltrain.formats import reading

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def read_voc(root: Path) -> Parts:
    images = list(walk_files(root, is_image_name))
    index, labelled, orphans = PhotoIndex(images), dict[str, tuple[ImageFile, Photo]](), []
    for label in walk_files(root, lambda name: name.lower().endswith(".xml")):
        with reading(path := Path(label.path)):
            if (tree := _parse(path)).tag != "annotation":
                continue
            # Files are often renamed after labelling, so the name inside comes second.
            written = (steps_of((tree.findtext("filename") or "").strip()) or [""])[-1]
            suffix = written.rpartition(".")[2] if is_image_name(written) else "jpg"
            file = index.find(f"{label.stem}.{suffix}", label.folders)
            if not (file := file or index.find(written, label.folders)):
                orphans.append(label.path)
            elif file.path in labelled:
                raise ValueError(f"it and {labelled[file.path][0].path} both label {file.path}. Keep one.")
            else:
                frame = [number(_text(tree, f"size/{x}") or 0, x) for x in ("width", "height")]
                first = int(_text(tree, "source/database").startswith("roboflow"))  # It counts from 1.
                boxes = [_box(each, first) for each in tree.findall("object")]
                labelled[file.path] = label, Photo(file, boxes, frame)
    if not labelled:
        raise InputError(f"{root}: found no photo for any of its Pascal VOC files. {WITH_IMAGES}")
    photos = [photo for _, photo in labelled.values()]
    homes = {photo.file.folders for photo in photos}
    warn_left_out(orphans, "annotations without a photo")
    warn_left_out(
        [x.path for x in images if x.folders in homes and x.path not in labelled],
        "photos without an XML file",
    )
    lists: dict[str, set[str]] = {}
    places = {label.folders for label, _ in labelled.values()}
    for top in sorted({place[:depth] for place in places for depth in range(len(place) + 1)}):
        folder = root.joinpath(*top, "ImageSets")
        if named := split_lists(folder / "Main") or split_lists(folder):
            own = PhotoIndex(x.file for label, x in labelled.values() if label.folders[: len(top)] == top)
            for split, path in named.items():
                lists.setdefault(split, set()).update(file.path for file in listed_photos(path, own))
    return by_list(photos, lists) if lists else by_folder(photos)


def _parse(path: Path) -> ElementTree.Element:
    try:
        try:
            return ElementTree.fromstring(path.read_bytes())
        except (
            ElementTree.ParseError,
            ValueError,
            LookupError,
        ):  # Editors save it in another encoding than it states.
            return ElementTree.fromstring(re.sub(r"^\s*<\?xml.*?\?>", "", read_text(path)))
    except ElementTree.ParseError as error:
        raise ValueError(f"expected XML, found a mistake: {error}. Mend or remove the file.") from None


def _text(element: ElementTree.Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _box(element: ElementTree.Element, first_pixel: int) -> Box:
    if not (name := class_name(_text(element, "name"))):
        raise ValueError("an object has no <name>. Give it its class.")
    has_box = element.find("bndbox") is not None
    corners = [number(_text(element, f"bndbox/{side}"), f"<{side}>") if has_box else 0 for side in _SIDES]
    degrees = _text(element, "attributes/attribute[name='rotation']/value")
    return Box(name, turned([x - first_pixel for x in corners], degrees), is_set(_text(element, "difficult")))
