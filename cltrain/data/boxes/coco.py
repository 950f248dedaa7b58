"""COCO: a JSON file for each split, or one for all."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from cltrain.data.boxes.annotations import (
    WITH_IMAGES,
    Box,
    Parts,
    Photo,
    PhotoIndex,
    by_folder,
    class_name,
    is_set,
    number,
    read_text,
    start_of,
    turned,
)
from cltrain.data.images.files import ImageFile, is_image_name, walk_files, warn_left_out
from cltrain.data.images.layouts import split_named
from cltrain.errors import InputError
from cltrain.formats import reading

_ANNOTATIONS = re.compile("annot|label|json|coco", re.IGNORECASE)


def looks_like_coco(start: bytes) -> bool:
    """By the start of a file, which may be huge."""
    return bool(re.search(rb'"(images|annotations|categories)"\s*:\s*\[', start)) and bool(
        re.match(rb"[^\[{]*{", start) and re.search(rb'"(bbox|category_id|supercategory|file_name)"', start)
    )


def read_coco(path: Path, alone: bool = False) -> Parts:
    """A training split's file brings those of the other splits with it, unless it is to be read `alone`."""
    root = path
    if not path.is_dir():
        root = (path := path.absolute()).parent
        root = root.parent if split_named(root.name)[0] or _ANNOTATIONS.match(root.name) else root
    labels = _label_files(root, path, alone)
    index, parts = PhotoIndex(walk_files(root, is_image_name)), defaultdict[str | None, list[Photo]](list)
    owners: dict[tuple[str | None, str], str] = {}
    for label in labels:
        split = _split_of(label)[0]
        for photo in _photos(label, index):
            if (key := (split, photo.file.path)) in owners:
                files = " and ".join(dict.fromkeys([owners[key], label.path]))
                raise InputError(
                    f"{files}: {photo.file.path} is labelled twice. Keep one of the two entries."
                )
            owners[key] = label.path
            parts[split].append(photo)
    if not owners:
        raise InputError(f"{path}: found none of its photos under {root}. {WITH_IMAGES}")
    if not path.is_dir() and len(labels) == 1 and (alone or None not in parts):
        return {"train": next(iter(parts.values()))}
    return by_folder(parts.pop(None, [])) | {name: photos for name, photos in parts.items() if name}


def _split_of(file: ImageFile) -> tuple[str | None, list[str]]:
    """The split that its name or else a folder's speaks of, and its path without such words."""
    named = [split_named(step) for step in (file.stem, *file.folders[::-1])]
    return next((split for split, _ in named if split), None), [rest for _, rest in named]


def _label_files(root: Path, path: Path, alone: bool) -> list[ImageFile]:
    files = walk_files(root, lambda name: name.lower().endswith(".json"))
    if not path.is_dir():
        given = ImageFile(str(path), path.parent.relative_to(root).parts, path.name)
        split, rest = _split_of(given)
        if alone or split != "train":
            return [given]
        return [file for file in files if (named := _split_of(file))[0] and named[1] == rest]
    found = [file for file in files if looks_like_coco(start_of(Path(file.path)))]
    found = [file for file in found if file.name.startswith("instances")] or found  # Beside captions, say.
    if any(_split_of(file)[0] == "train" for file in found):
        warn_left_out([file.path for file in found if not _split_of(file)[0]], "COCO files of no split")
        return [file for file in found if _split_of(file)[0]]
    return found


def _photos(label: ImageFile, index: PhotoIndex) -> list[Photo]:
    with reading(path := Path(label.path)):
        try:
            content = json.loads(read_text(path))
            boxes = _boxes(content)
            entries = [
                (
                    str(x["file_name"]),
                    boxes.pop(str(x["id"]), []),
                    [number(x.get(k) or 0, k) for k in ("width", "height")],
                )
                for x in content["images"]
            ]
            if len({str(each["id"]) for each in content["images"]}) < len(entries):
                raise ValueError("several images have the same 'id', so their boxes cannot be told apart.")
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(f"expected JSON, found a mistake: {error}.") from None
        except KeyError as error:
            raise ValueError(f"expected COCO's format, but found no {error} where it belongs.") from None
        except (TypeError, AttributeError):
            raise ValueError(
                "expected COCO's format, with lists of images, annotations and categories."
            ) from None
    warn_left_out([*boxes], f"values of image_id in {path} that no image has")
    if not content.get("annotations") and _split_of(label)[0] == "test":
        warn_left_out([label.path], "test files without any box")
        return []
    found = {name: index.find(name, [*label.folders, label.stem]) for name, _, _ in entries}
    warn_left_out([name for name in found if not found[name]], f"photos of {path} that cannot be found")
    # It gives the size that a photo is stored in, and the boxes as the browser showed them.
    is_upright = isinstance(about := content.get("info"), dict) and about.get("contributor") == "Label Studio"
    return [Photo(file, own, frame, is_upright) for name, own, frame in entries if (file := found[name])]


def _boxes(content: Any) -> dict[str, list[Box]]:
    """By the id of their image."""
    names = {str(each["id"]): class_name(each["name"]) for each in content["categories"]}
    boxes = defaultdict(list)
    for each in content.get("annotations", ()):
        if (name := names.get(str(each["category_id"]))) is None:
            raise ValueError(
                f"an annotation has the category_id {each['category_id']}, which 'categories' lacks."
            )
        if len(values := [number(value, "'bbox'") for value in each.get("bbox") or (0, 0, 0, 0)]) != 4:
            raise ValueError(f"expected a 'bbox' of x, y, width and height, found {len(values)} numbers.")
        left, top, width, height = values
        attributes = each["attributes"] if isinstance(each.get("attributes"), dict) else {}
        degrees = None if each.get("segmentation") else attributes.get("rotation")
        corners = turned((left, top, left + width, top + height), degrees)
        boxes[str(each["image_id"])].append(Box(name, corners, is_set(each.get("iscrowd"))))
    return boxes
