"""Which documents of a corpus train, and which are held out."""

import hashlib
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cltrain.data.corpus.documents import Document, is_json, read_documents
from cltrain.data.images.files import ImageFile
from cltrain.data.images.layouts import split_named
from cltrain.engine.graph.dtypes import Array

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)


def own_splits(files: Sequence[ImageFile]) -> dict[ImageFile, int]:
    """By names such as train.jsonl and val/a.txt. Without one for training, such a word means nothing."""
    named = {
        file: next(
            (x for x in map(split_named, (*file.folders, file.name.partition(".")[0])) if x[0]), (None, "")
        )
        for file in files
    }
    # So that "train to Paris.txt" and "the test of time.txt" stay two stories.
    rests = {rest for split, rest in named.values() if split == "train"}
    return {
        file: SPLITS.index(split)
        if split and rests and (rest in rests or not rest.strip("0123456789"))
        else TRAIN
        for file, (split, rest) in named.items()
    }


@dataclass(frozen=True)
class Division:
    """Its arrays have an element for each document."""

    files: Sequence[ImageFile]
    encoding: str | None
    splits: Array
    digests: Array
    """Of a text or of a chat's first question, whatever its case and spacing."""
    characters: int
    chats: int

    def __iter__(self) -> Iterator[tuple[Document, int]]:
        documents = (each for _, each in read_documents(self.files, self.encoding))
        return zip(documents, map(int, self.splits), strict=False)


def divide(files: Sequence[ImageFile], encoding: str | None, share: float, seen: Array) -> Division:
    """Unless files are named for validation, the end of plain text validates, and a share of the records.

    Documents with one digest stay on one side, and those that an earlier model has `seen` do not validate.
    """
    given, found, chats = own_splits(files), array("Q"), 0
    are_plain = {file: not is_json(Path(file.path)) for file in files}
    for file, (_, content, _) in read_documents(files, encoding):
        turns = [{"role": "user", "content": content}] if isinstance(content, str) else content
        asked = next((x["content"] for x in turns if x["role"] == "user"), turns[0]["content"])
        digest = hashlib.sha256(f"0 {' '.join(asked.casefold().split())}".encode()).digest()
        size = sum(len(x["content"]) for x in turns)
        found.extend((int.from_bytes(digest[:8]), size, given[file], are_plain[file]))
        chats += not isinstance(content, str)
    digests, sizes, splits, is_plain = np.array(found, np.uint64).reshape(-1, 4).T
    splits, is_seen = splits.astype(np.uint8), np.isin(digests, seen)
    if share and VALIDATION not in given.values():
        pieces, records = (np.flatnonzero((splits == TRAIN) & (is_plain == x)) for x in (1, 0))
        splits[pieces[_are_late(digests[pieces], sizes[pieces], share) & ~is_seen[pieces]]] = VALIDATION
        splits[records[_held_out(digests[records], share, is_seen[records])]] = VALIDATION
    return Division(files, encoding, splits, digests, int(sizes.sum()), chats)


def _are_late(digests: Array, sizes: Array, share: float) -> Array:
    """Whether each piece of plain text lies in the last share of it. A copy follows its original."""
    _, firsts, groups = np.unique(digests, return_index=True, return_inverse=True)
    sizes = sizes * (firsts[groups] == np.arange(len(sizes)))
    return (sizes.cumsum() - sizes / 2 > (1 - share) * sizes.sum())[firsts[groups]]


def _held_out(digests: Array, share: float, is_seen: Array) -> Array:
    """Those with a low digest, so that a record keeps its side as the corpus grows; and at least one.

    A question that opens many chats, such as a greeting, trains: it would fill the validation split.
    """
    _, groups, counts = np.unique(digests, return_inverse=True, return_counts=True)
    is_free = (counts[groups] <= max(1, share * len(digests) / 2)) & ~is_seen
    if not is_free.any():
        is_free = (counts[groups] <= len(digests) / 2) & ~is_seen
        share = 0
    if len(counts) < 2 or not is_free.any():
        return np.zeros(len(digests), bool)
    return is_free & ((digests < share * 2**64) | (digests == digests[is_free].min()))
