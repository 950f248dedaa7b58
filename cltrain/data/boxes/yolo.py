"""YOLO: a text file for each photo, with the classes and the splits in data.yaml or in Darknet's lists."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from cltrain.data.boxes.annotations import (
    WITH_IMAGES,
    Box,
    Parts,
    Photo,
    PhotoIndex,
    by_folder,
    by_list,
    class_name,
    listed_photos,
    number,
    original_stem,
    read_lines,
    read_text,
    split_lists,
    start_of,
    steps_of,
)
from cltrain.data.images.files import (
    ImageFile,
    is_image_name,
    is_litter,
    plain_name,
    walk_files,
    warn_left_out,
)
from cltrain.data.images.layouts import split_named
from cltrain.errors import InputError
from cltrain.formats import reading
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)
YAML_SUFFIXES = (".yaml", ".yml")
_NAME_LISTS = re.compile(r"(classes|labels)\.txt|.*\.(names|labels)", re.IGNORECASE)
_LARGEST_SHARE = 2
"""A box may overhang its photo, but a larger number is in pixels."""


def looks_like_yolo(start: bytes) -> bool:
    cells = b"".join(start.strip(b"\xef\xbb\xbf\xff\xfe \t\r\n").splitlines()[:1]).split()
    are_shares = all(re.fullmatch(rb"-?([01]([.,]\d*)?|\.\d+|[\d.]+e-\d+)", cell) for cell in cells[1:5])
    return len(cells) >= 5 and are_shares and bool(re.fullmatch(rb"\d+(\.0*)?", cells[0]))


def settings_in(folder: Path) -> Path | None:
    """Its data.yaml, under any name."""
    files = sorted(x for x in folder.iterdir() if x.suffix.lower() in YAML_SUFFIXES and not is_litter(x.name))
    found = [each for each in files if each.is_file() and re.search(r"^names\s*:", read_text(each), re.M)]
    found = [each for each in found if each.stem == "data"] or found
    if found[1:]:
        raise InputError(f"{folder} has {listed([each.name for each in found])}. Give the one that is meant.")
    return next(iter(found), None)


def read_yolo(path: Path) -> Parts:
    file, root = (settings_in(path), path) if path.is_dir() else (path, path.parent)
    settings = _settings(file) if file else {}
    names = settings["names"] if file else _names_near(root)
    lists, base = dict[str, list[ImageFile]](), settings.get("path") or ""
    for key, value in settings.items():
        split, rest = split_named(key)
        if value == f"{key}.txt" and (rest or not split):  # CVAT's subsets have any names, such as default.
            split, rest = split or "train", ""
        if split and value and not rest:
            entries = value if isinstance(value, list) else [value]
            lists.setdefault(split, []).extend(
                x for entry in entries for x in _photos_at(root, base, entry, key)
            )
    files = [*{each.path: each for part in lists.values() for each in part}.values()]
    photos = _labelled(files or walk_files(root, is_image_name), names, "kpt_shape" in settings)
    if not photos:
        raise InputError(
            f"{path}: expected photos with labels, such as images/a.jpg and labels/a.txt, found none. "
            + WITH_IMAGES
        )
    if not files:
        index = PhotoIndex(photo.file for photo in photos)
        lists = {split: listed_photos(each, index) for split, each in split_lists(root).items()}
    return (
        by_list(photos, {k: {x.path for x in part} for k, part in lists.items()})
        if lists
        else by_folder(photos)
    )


def _settings(path: Path) -> dict[str, Any]:
    import yaml

    with reading(path):
        try:  # All is text, so that a class may be called no or 007.
            settings = yaml.load(read_text(path), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(f"expected YAML, found a mistake: {' '.join(str(error).split())}") from None
        names = settings.get("names") if isinstance(settings, dict) else None
        pairs = (
            [*enumerate(names)]
            if isinstance(names, list)
            else [*names.items()]
            if isinstance(names, dict)
            else []
        )
        if not pairs or not all(isinstance(name, str) for _, name in pairs):
            raise ValueError("expected a YOLO data.yaml, which lists the classes under 'names'.")
        given = {key: value for key, value in settings.items() if value not in ("null", "~")}
        return given | {"names": {int(number(key, "a class")): class_name(name) for key, name in pairs}}


def _names_near(root: Path) -> dict[int, str]:
    """From a list in the folder, or else from the data.yaml of the set that it is a split of."""
    lists = {tuple(read_lines(Path(x.path))): x.path for x in walk_files(root, _NAME_LISTS.fullmatch)}
    longest = max(lists, key=len, default=())
    if rivals := [path for names, path in lists.items() if names != longest[: len(names)]]:
        raise InputError(f"{lists[longest]} and {rivals[0]} name the classes differently. Make them agree.")
    is_part = not lists and split_named(root.resolve().name)[0]
    if is_part and (file := settings_in(root.resolve().parent) or settings_in(root.resolve().parent.parent)):
        return dict(_settings(file)["names"])
    names = dict(enumerate(map(class_name, longest)))
    # Label Studio lets a project number its classes, and only notes.json tells those numbers.
    with suppress(InputError, ValueError, LookupError, TypeError):
        noted = json.loads(read_text(root / "notes.json"))["categories"]
        numbered = {int(each["id"]): class_name(each["name"]) for each in noted}
        return numbered if not names or [*numbered.values()] == [*names.values()] else names
    return names


def _photos_at(root: Path, base: Any, entry: Any, key: str) -> list[ImageFile]:
    """Exports give paths of the computer that wrote them, and Roboflow's start with a needless `..`."""
    if not isinstance(entry, str) or not isinstance(base, str):
        raise InputError(f"{root}: expected paths under 'path' and '{key}' in its data.yaml.")
    steps, written = steps_of(entry), entry.replace("\\", "/")
    # An ending must keep the split's name, or it could be another split's folder.
    last = max((place for place, step in enumerate(steps) if split_named(step)[0]), default=len(steps) - 1)
    places = [root / base / written] * bool(base) + [root.joinpath(*steps), root / written]
    places += [root.joinpath(*steps[start:]) for start in range(1, last + 1)]
    if (place := next(filter(Path.exists, places), None)) is None:
        if split_named(key)[0] == "train":
            raise InputError(
                f"{root}: its data.yaml gives '{key}: {entry}', but nothing is there. Correct it."
            )
        _log.warning(
            "%s: its data.yaml gives '%s: %s', but nothing is there, so it is left out.", root, key, entry
        )
        return []
    if place.is_dir():
        return list(walk_files(place, is_image_name))
    return listed_photos(place, PhotoIndex(walk_files(place.parent, is_image_name)))


def _labelled(files: Iterable[ImageFile], names: Mapping[int, str], has_points: bool) -> list[Photo]:
    """A photo without a file has no objects, unless its whole folder has none."""
    folders, photos = defaultdict(list), []
    for file in files:
        folders[Path(file.path).parent].append(file)
    bare, unlabelled, present, used = [], [], set[Path](), set[Path | None]()
    for folder, own in folders.items():
        stems = [plain_name(file.stem) for file in own]
        found = (_label_files(each, set(stems)) for each in _label_folders(folder))
        if not (labels := next((each for each in found if not each.keys().isdisjoint(stems)), None)):
            unlabelled += [file.path for file in own]
            continue
        present.update(labels.values())
        used.update(map(labels.get, stems))
        for file, stem in zip(own, stems, strict=True):
            bare += [file.path] * (stem not in labels)
            photos.append(
                Photo(file, _boxes(labels[stem], names, has_points) if stem in labels else [], None)
            )
    orphans = [str(path) for path in sorted(present - used) if looks_like_yolo(start_of(path))]
    warn_left_out(orphans, "label files of no photo that is used")
    warn_left_out(unlabelled if photos else [], "photos in folders without labels")
    if bare:
        _log.warning(
            "photos without a label file (%s, taken to show no object): %s", f"{len(bare):,}", listed(bare)
        )
    return photos


def _label_files(folder: Path, stems: set[str]) -> dict[str, Path]:
    """By the stem of the photo that each is for."""
    files = {plain_name(x.stem): x for x in sorted(folder.glob("*.[tT][xX][tT]"))}
    for stem in files.keys() - stems:
        if (original := original_stem(stem)) in stems:
            if original in files:
                raise InputError(f"{files[original]} and {files[stem]} both label {original}. Keep one.")
            files[original] = files.pop(stem)
    return files


def _label_folders(folder: Path) -> Iterator[Path]:
    steps = folder.absolute().parts
    for place in reversed(range(len(steps))):
        for word in ("labels", "Labels", "annotations", "Annotations"):
            if (step := re.sub("(jpeg)?images?|imgs?", word, steps[place], flags=re.I)) != steps[place]:
                yield Path(*steps[:place], step, *steps[place + 1 :])
    yield from (folder, folder / "labels", folder.parent / "labels")


def _boxes(path: Path, names: Mapping[int, str], has_points: bool) -> list[Box]:
    boxes = []
    for place, line in enumerate(read_text(path).splitlines(), 1):
        if cells := line.split():
            try:
                boxes.append(_box(cells[:5] if has_points or _has_more(cells) else cells, names))
            except ValueError as error:
                raise InputError(f"{path}:{place}: {error}") from None
    return boxes


def _has_more(cells: list[str]) -> bool:
    """Whether a score, a track or keypoints follow the box. No polygon has a 2, as a visible point does."""
    seen = {cell.partition(".")[0] for cell in cells[7::3]}
    return len(cells) == 6 or (len(cells) % 3 == 2 and "2" in seen and seen <= {"0", "1", "2"})


def _box(cells: list[str], names: Mapping[int, str]) -> Box:
    """From a box's centre and size, or from the corners of a polygon."""
    if len(cells) < 5 or len(cells) % 2 == 0:
        raise ValueError(f"expected a class, x, y, width and height, found {len(cells)} values.")
    label, values = number(cells[0], "the class"), [number(cell, "a box") for cell in cells[1:]]
    if label % 1 or label < 0 or (names and label not in names):
        raise ValueError(
            f"expected a class from 0{f' to {max(names)}' if names else ' up'}, found {cells[0]}."
        )
    if max(values) > _LARGEST_SHARE:
        raise ValueError(
            f"expected shares of the photo's size, from 0 to 1, found {max(values):g}. Divide by it."
        )
    xs, ys = values[::2], values[1::2]
    if len(values) == 4:
        xs, ys = ([middle - size / 2, middle + size / 2] for middle, size in (xs, ys))
    return Box(names.get(int(label), str(int(label))), (min(xs), min(ys), max(xs), max(ys)))
