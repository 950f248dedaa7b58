"""What one request may ask for, and how it is refused."""

import logging

from cltrain.errors import CltrainError, InputError

_log = logging.getLogger(__name__)

MOST_BYTES = 32 * 2**20
MOST_ROWS = 10_000
MOST_CELLS = 2**20
MOST_SERIES_VALUES = 2**22
"""With the gaps filled in, which one mistyped year can make huge."""
MOST_CHARACTERS = 100_000
"""In one text. Its tokens beyond the model's length are cut, as in `predict`."""
MOST_TOKENS = 2048
"""Of a language model's prompt and answer together. Each token reads a cache of this size."""
MOST_FILES = 256
MOST_PIXELS = 2**27
"""In all the photos of a request."""
MOST_OUTPUTS = 2**22
"""Limits the samples of a model with wide outputs."""
MOST_REQUESTS = 256
MOST_QUEUED_BYTES = 16 * MOST_BYTES
"""Both count what is accepted and not yet answered."""
BODY_SECONDS = 60


class Refusal(InputError):
    """It has its own HTTP status. Any other InputError is a 422."""

    def __init__(self, status: int, message: str):
        super().__init__(message)
        self.status = status


def failure(error: Exception) -> Refusal:
    """For an error that is not the request's fault. Only the log gets the words of an unexpected one."""
    _log.error("A request failed: %s: %s", type(error).__name__, error)
    reason = str(error) if isinstance(error, CltrainError) else f"unexpected {type(error).__name__}."
    return Refusal(500, f"the request failed: {reason}")


def check_limit(count: int, most: int, what: str, advice: str = "Send fewer in each.") -> None:
    if count > most:
        raise Refusal(413, f"the request has {count:,} {what}, and the limit is {most:,}. {advice}")
