"""What the names of folders and files say: which are splits, which are classes, and which hold masks."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from pathlib import Path

from cltrain.data.images.files import ImageFile, is_litter, plain_name, warn_left_out
from cltrain.data.images.masks import look_like_masks
from cltrain.errors import InputError
from cltrain.spec.problems import listed

_log = logging.getLogger(__name__)
_SPLITS = ("train", "validation", "test")
_IMAGES = r"(?:jpeg|png)?(?:images?|imgs?)"
_MASKS = (
    r"masks?|segmentationclass|segmentations?|segs?|gt|ground.?truths?|trimaps?|labels?|annotations?|annot"
)
_NO_CLASS = rf"{_IMAGES}|{_MASKS}|sets?|data(?:set)?"
_SPLIT_WORD = re.compile(
    r"(?:(?<![a-z])|(?<=images)|(?<=labels))"  # As in nnU-Net's imagesTr and imagesTs.
    r"(?:(train|training|(?<=s)tr)|(val|valid|validation|dev|eval)|(test|testing|evaluation|(?<=s)ts))"
    rf"(?=$|[^a-z]|{_NO_CLASS})"
)
_MASK_SUFFIX = re.compile(rf"[-_. ](?:{_MASKS})$", re.IGNORECASE)
_RENDERING = re.compile("object|instance|colou?r|rgb|vis", re.IGNORECASE)
"""Folders that show the same labels in another way."""
_FOLD = re.compile(r"(?:fold|part|batch|split)[-_ ]?\d+", re.IGNORECASE)
_FILES_JUDGED = 50
_PairedFiles = tuple[list[ImageFile], list[ImageFile]]


def split_named(name: str) -> tuple[str | None, str]:
    """The split that a name speaks of, and the rest of the name: 'val_images' gives validation and images."""
    name = name.lower()
    if not (word := _SPLIT_WORD.search(name)):
        return None, name
    rest = name[: word.start()] + name[word.end() :]
    return _SPLITS[(word.lastindex or 0) - 1], rest.strip("-_. ")


def is_image_folder(name: str) -> bool:
    return bool(re.fullmatch(rf"{_IMAGES}[-_ ]?(part)?[-_ ]?\d*", split_named(name)[1]))


def by_split(files: Sequence[ImageFile]) -> dict[str, list[ImageFile]]:
    """The files of each split, with only those `folders` left that may be classes. By default all train."""
    inside: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for folders in (places := {file.folders for file in files}):
        for depth, name in enumerate(folders):
            inside[folders[:depth]].add(name)
    levels = {above: _split_folders(above, inside) for above in list(inside)}

    def place(folders: tuple[str, ...]) -> tuple[str | None, tuple[str, ...]]:
        split, kept = None, []
        for depth, name in enumerate(folders):
            above = folders[:depth]
            if not split and name in levels[above]:
                split = levels[above][name]
            elif 2 < len(inside[above]) <= len(inside[(*above, name)]) + 1 and _is_copy(above, name, inside):
                return None, ()
            elif not all(
                is_image_folder(each)
                or (split and (each,) == above[-1:])
                or (_FOLD.fullmatch(each) and inside[(*above, each)])
                for each in inside[above]
            ):
                kept.append(name)
        return split or (None if "train" in levels.get((), {}).values() else "train"), tuple(kept)

    placed = {folders: place(folders) for folders in places}
    splits: dict[str | None, list[ImageFile]] = {name: [] for name in (*_SPLITS, None)}
    for file in files:
        split, folders = placed[file.folders]
        splits[split].append(ImageFile(file.path, folders, file.name))
    warn_left_out(
        [file.path for file in splits[None]], "images outside the folders of the splits and classes"
    )
    return {name: part for name, part in splits.items() if name and part}


def _is_copy(above: tuple[str, ...], name: str, inside: dict[tuple[str, ...], set[str]]) -> bool:
    """Whether it alone holds the folders beside it once more, as a folder in some archives does."""
    beside = inside[above] - {name}
    return beside <= inside[(*above, name)] and all(beside.isdisjoint(inside[(*above, x)]) for x in beside)


def _split_folders(above: tuple[str, ...], inside: dict[tuple[str, ...], set[str]]) -> dict[str, str]:
    """The splits among the folders in `above`. A name alone proves little: `train` may be a vehicle."""
    names = inside[above]
    named = {name: (split, rest) for name in names for split, rest in [split_named(name)] if split}
    plain = {
        name: split for name, (split, rest) in named.items() if re.fullmatch(rf"({_NO_CLASS})?\d*", rest)
    }
    alike = {
        name: split
        for name, (split, rest) in named.items()
        if any(other != split and rest == its for other, its in named.values())
    }
    if len(set((found := plain | alike).values())) > 1:
        return found
    if above:
        return {}
    if len(plain) == len(names):
        return plain
    return {name: split for name, split in plain.items() if len(inside.get((name,), ())) > 1}


def training_files(root: Path, parts: Mapping[str, Sequence[ImageFile]]) -> Sequence[ImageFile]:
    if "train" not in parts:
        raise InputError(f"{root}: expected training images, found only {' and '.join(parts)} folders.")
    return parts["train"]


def class_of(file: ImageFile) -> str:
    return plain_name(file.folders[0])


def in_class_folders(files: Sequence[ImageFile]) -> list[ImageFile]:
    warn_left_out([file.path for file in files if not file.folders], "images that are in no class's folder")
    return [file for file in files if file.folders]


def by_class(root: Path, parts: dict[str, list[ImageFile]]) -> dict[str, dict[ImageFile, str]]:
    """Each split's files with their classes; nothing, unless training has two classes or more."""
    classes = {class_of(file) for file in training_files(root, parts) if file.folders}
    if len(classes) < 2:
        return {}
    if len(classes) > 2 and (test := classes & {"test", "Test", "testing"}):
        raise InputError(
            f"{root / min(test)} may be a class, or images to test on. Move it out of {root}, "
            "or if it is a class, give it a longer name."
        )
    spelled = {name.casefold(): name for name in classes} | {name: name for name in classes}
    labelled = {}
    for split, part in parts.items():
        found = {class_of(file) for file in part if file.folders}
        names = {name: spelled.get(name) or spelled.get(name.casefold(), name) for name in found}
        if classes.isdisjoint(names.values()):
            _log.warning("Skipped the %s %s images, which are in no class's folder.", f"{len(part):,}", split)
        else:
            labelled[split] = {file: names[class_of(file)] for file in in_class_folders(part)}
    return labelled


def in_order(classes: Iterable[str]) -> tuple[str, ...]:
    """By value if all are numbers, else as text."""
    names = sorted(set(classes))
    return tuple(
        sorted(names, key=float) if all(re.fullmatch(r"-?\d+(\.\d+)?", each) for each in names) else names
    )


def warn_of_empty_folders(root: Path, files: Sequence[ImageFile]) -> None:
    """Of classes or splits that were meant to have images."""
    used = {file.folders[:depth] for file in files for depth in (1, 2)}
    splits = {place[0] for place in used if place[1:] and split_named(place[0])[0]}
    folders = chain(root.glob("*/"), *((root / name).glob("*/") for name in splits))
    places = [folder.relative_to(root).parts for folder in sorted(folders) if folder.is_dir()]
    empty = [place for place in places if place not in used and not any(map(is_litter, place))]
    warn_left_out([str(root.joinpath(*place)) for place in empty], "folders without images")


def find_masks(files: Sequence[ImageFile]) -> _PairedFiles | None:
    """The images and the masks among these files. Names suggest the masks, and their pixels must agree."""
    for images, masks, is_named in _mask_candidates(files):
        if not images or not masks or not look_like_masks(masks, surely=not is_named):
            continue
        if is_named and all(any(map(is_image_folder, file.folders)) for file in images):
            return images, masks
        is_evident = is_named and look_like_masks(masks, surely=True)  # Even if `pair` must refuse them.
        are_paired = is_evident or 2 * len(_partners(images, masks)) > len(masks)
        if are_paired and not look_like_masks(images, surely=True):
            return images, masks
    return None


def _mask_candidates(files: Sequence[ImageFile]) -> Iterator[tuple[list[ImageFile], list[ImageFile], bool]]:
    roles = {place: {split_named(name)[1] for name in place} for place in {file.folders for file in files}}

    def under(names: Collection[str], among: Sequence[ImageFile], wanted: bool = True) -> list[ImageFile]:
        return [file for file in among if roles[file.folders].isdisjoint(names) != wanted]

    names = sorted(set().union(*roles.values()))
    patterns = [rf"(^|[^a-z]){word}$" for word in _MASKS.split("|")] + ["^gt"]
    named = [name for pattern in patterns for name in names if re.search(pattern, name)]
    others = under(named, files, wanted=False)
    for name in dict.fromkeys(named):
        masks = under(
            [name], files
        )  # Of several renderings, as in Cityscapes, the one with class ids counts.
        masks = [file for file in masks if file.stem.lower().endswith("labelids")] or masks
        yield under([*filter(is_image_folder, names)], others) or others, masks, True
    if suffixed := {file for file in files if _MASK_SUFFIX.search(file.stem)}:
        yield [file for file in files if file not in suffixed], sorted(suffixed), True
    if len(kinds := [name for name in names if any(name not in role for role in roles.values())]) <= 2:
        for name in kinds:
            yield under([name], files, wanted=False), under([name], files), False


def refuse_rival_masks(files: Sequence[ImageFile], images: list[ImageFile], masks: list[ImageFile]) -> None:
    """A folder named `mask` may only outline the field of view, beside another with what is to be found."""
    rivals, used = defaultdict(list), {*images, *masks}
    for file in files:
        if file not in used and file.folders and not _RENDERING.search("/".join(file.folders)):
            rivals[split_named(file.folders[-1])[1]].append(file)
    for name in {split_named(place[-1])[1] for place in {file.folders for file in masks} if place}:
        rivals.pop(name, None)
    for rival in rivals.values():
        if 2 * len(_partners(images, rival)) > len(rival) and look_like_masks(rival, surely=True):
            raise InputError(
                f"{Path(masks[0].path).parent} and {Path(rival[0].path).parent} both hold masks for these "
                "images. Move one of them away, or give the source image_masks its 'images' and 'masks'."
            )


def without_masks(root: Path, files: list[ImageFile]) -> list[ImageFile]:
    """For a classifier. Masks may lie beside their images in the classes' folders, but never are a class."""
    if not (found := find_masks(files)):
        return files
    images, masks = found
    homes = {file.folders[:-1] for file in images}  # As in covid/images, beside covid/masks.
    are_classes = 1 < len({x[-1] for x in homes if x and not split_named(x[-1])[0]}) < len(images)
    end = -1 if are_classes else None
    if not {file.folders[:end] for file in masks} <= {file.folders[:end] for file in images}:
        raise InputError(
            f"{root}: expected a folder for each class, found images and their masks, such as "
            f"{masks[0].relative}. Use the source image_masks, which `cltrain init` proposes. If they are "
            "classes all the same, name them in a table with 'labels'."
        )
    warn_left_out([file.path for file in masks], "masks")
    return images


def pair(images: Sequence[ImageFile], masks: Sequence[ImageFile]) -> dict[ImageFile, ImageFile]:
    """Each image's mask. Files with no partner are named and left out."""
    if not (partners := _partners(images, masks)):
        for files in (images, masks):
            stems = Counter(file.relative_stem for file in files)
            if repeated := [stem for stem, count in stems.items() if count > 1]:
                raise InputError(f"several files have the stem {listed(repeated)}. Keep one of each.")
        raise InputError(
            f"expected one mask for each image, named as it is, such as {images[0].stem}.png or "
            f"{images[0].stem}_mask.png, found {masks[0].path}. Keep one each, named so."
        )
    used = set(partners.values())
    warn_left_out([file.path for file in images if file not in partners], "images without a mask")
    warn_left_out([file.path for file in masks if file not in used], "masks without an image")
    return partners


def _partners(images: Sequence[ImageFile], masks: Sequence[ImageFile]) -> dict[ImageFile, ImageFile]:
    """By the way of reading names that pairs the most. Folders count only where names are ambiguous."""
    readings: list[Callable[[Sequence[ImageFile]], list[str]]] = [
        lambda files: [file.stem for file in files],
        lambda files: [_MASK_SUFFIX.sub("", file.stem) for file in files],
        _distinctive_parts,
        lambda files: ["".join(re.findall(r"\d+", file.stem)[:1]) or file.stem for file in files],
    ]
    best: dict[ImageFile, ImageFile] = {}
    for reading in readings:
        for places in (lambda files: [()] * len(files), _places):
            shown, masked = (
                dict(zip(zip(places(files), reading(files), strict=True), files, strict=True))
                for files in (images, masks)
            )
            if (len(shown), len(masked)) == (len(images), len(masks)):
                found = {file: masked[key] for key, file in shown.items() if key in masked}
                best = max(best, found, key=len)
                break
    return best


def _places(files: Sequence[ImageFile]) -> list[tuple[str, ...]]:
    """Their folders, without the words that tell images from masks, or that all of them have."""
    parts = {x: [split or rest for split, rest in map(split_named, x)] for x in {f.folders for f in files}}
    common = set.intersection(*map(set, parts.values())) - set(_SPLITS)
    return [
        tuple(x for x in parts[f.folders] if x not in common and not re.fullmatch(_NO_CLASS, x))
        for f in files
    ]


def _distinctive_parts(files: Sequence[ImageFile]) -> list[str]:
    """The stems, without the words that all of them start or end with: 'img_7_sat' gives '7'."""
    words = [re.findall(r"\d+|[^\W\d_]+", file.stem) for file in files]
    start, end = (len(os.path.commonprefix([each[::way] for each in words])) for way in (1, -1))  # noqa: RUF071
    return [" ".join(each[start : len(each) - end]) for each in words]


def has_table_of_boxes(root: Path) -> bool:
    for path in islice(filter(Path.is_file, root.rglob("*.csv")), _FILES_JUDGED):
        with path.open("rb") as file:
            if re.search(rb"xmin.ymin.xmax.ymax", file.read(2**16)):
                return True
    return False
