"""File formats, in terms of arrays and graphs only."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cltrain.errors import InputError


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns an OSError, or a ValueError that says what is wrong, into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror or error}.") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
