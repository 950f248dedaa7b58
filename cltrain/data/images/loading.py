"""From lists of files to arrays at a model's size."""

import logging
import statistics
from collections.abc import Sequence
from pathlib import Path

from cltrain.data.images.cache import Decoded, RowCache, stamp
from cltrain.data.images.decode import Header, read_header, read_image
from cltrain.data.images.files import ImageFile
from cltrain.data.images.parallel import decode_all
from cltrain.errors import InputError

_log = logging.getLogger(__name__)
LARGEST_INFERRED_SIDE = 224
_SURVEYED = 256


def survey(files: Sequence[ImageFile]) -> list[Header]:
    """Of a few images from all over the list."""
    paths = [file.path for file in files[:: -(-len(files) // _SURVEYED)]]
    results = list(decode_all(read_header, paths))
    if headers := [result for result in results if isinstance(result, Header)]:
        return headers
    raise _unreadable([str(result) for result in decode_all(read_header, [file.path for file in files])], "")


def usual_size(headers: Sequence[Header], largest: int = LARGEST_INFERRED_SIDE) -> tuple[int, int]:
    """The size that all have, if that is small; else a square of the usual short side, up to `largest`."""
    sizes = {header[:2] for header in headers}
    if len(sizes) == 1 and max(size := sizes.pop()) <= largest:
        return size
    side = min(largest, statistics.median_low(min(header[:2]) for header in headers))
    return side, side


def usual_channels(headers: Sequence[Header]) -> int:
    return 1 if all(header.grey for header in headers) else 3


def input_shape(
    files: Sequence[ImageFile], size: int | tuple[int, int] | None, channels: int | None
) -> tuple[int, int, int]:
    headers = [] if size and channels else survey(files)
    height, width = (size, size) if isinstance(size, int) else size or usual_size(headers)
    return height, width, channels or usual_channels(headers)


def load_images(
    root: Path, part: object, files: Sequence[ImageFile], shape: tuple[int, ...], crop: bool = True
) -> Decoded:
    """`part` tells this list from the others under `root`, each of which has its own cache."""
    cache = RowCache((str(root.resolve()), part, crop), shape)
    stamps = [stamp(file.path) for file in files]
    return cache.rows(stamps, lambda item: read_image(files[item].path, shape, crop)[0])


def settle_broken(broken: Sequence[str], skip: bool, advice: str) -> None:
    """Names them all, in an error unless they are to be skipped."""
    if broken and not skip:
        raise _unreadable(broken, advice)
    if broken:
        _log.warning(
            "%s of the images cannot be read, and are skipped:%s", f"{len(broken):,}", _lines(broken)
        )


def _unreadable(broken: Sequence[str], advice: str) -> InputError:
    return InputError(
        f"{len(broken):,} of the images cannot be read. Mend or remove them{advice}:{_lines(broken)}"
    )


def _lines(broken: Sequence[str]) -> str:
    return "".join(f"\n  {line}" for line in broken)
