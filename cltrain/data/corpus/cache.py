"""A tokenized corpus on the disk, so that it is tokenized once and need not fit in memory."""

import logging
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from cltrain.data.row_file import RowFile
from cltrain.data.rows import left_on_disk, spilled
from cltrain.engine.graph.dtypes import Array
from cltrain.interop.huggingface.language import Language

_log = logging.getLogger(__name__)
_VERSION = 2  # Raise it when the same files give other samples.


class Facts(BaseModel):
    model_config = ConfigDict(defer_build=True, ser_json_bytes="base64", val_json_bytes="base64")

    language: Language
    packed: bool
    splits: bytes
    """For each sample, the number of its split."""
    trained: bytes
    """The digests of the training split's documents."""
    overlong: dict[str, int]


class Tokenizing(NamedTuple):
    samples: Iterator[Array]
    estimate: int
    """Of their number."""
    facts: Callable[[], Facts]
    """To be asked after the last sample."""


def tokenized(
    key: tuple[object, ...], length: int, tokenize: Callable[[], Tokenizing]
) -> tuple[Array, Facts]:
    """Rows of `length`: each sample's ids, and then its targets. `key` is all that decides them."""
    file = RowFile("texts", (_VERSION, key), (length,), "int32")
    if (stored := file.read()).notes and stored.is_sound.all():
        return left_on_disk(stored.rows), Facts.model_validate_json(stored.notes)
    del stored
    samples, estimate, facts = tokenize()
    if not file.make_room(2 * estimate):
        _log.warning(
            "the corpus takes about %s GB as tokens, for which the cache has no room, so each run tokenizes "
            "it again. Raise CLTRAIN_CACHE_GB, or set CLTRAIN_CACHE_DIR to a larger disk.",
            f"{2 * estimate * file.row_bytes / 1e9:,.1f}",
        )
    elif (
        rows := file.write((x for each in samples for x in each), lambda: facts().model_dump_json().encode())
    ) is None:
        samples, _, facts = tokenize()
    else:
        file.make_room(len(rows))
        return left_on_disk(rows), facts()
    first = next(samples, None)
    return np.empty((0, length), np.int32) if first is None else spilled(chain([first], samples)), facts()
