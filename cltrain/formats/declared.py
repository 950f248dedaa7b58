"""The sizes that files declare, checked before any memory or disk is set aside for them."""

FREELY_BYTES = 2**26
"""So little that it is read however small its file is."""


class OverLimit(ValueError):
    """Its message says what, and the limit."""


def check_declared(what: str, declared_bytes: int, stored_bytes: int, most_ratio: int) -> None:
    """Raises OverLimit for content that claims to be far larger than what holds it."""
    if declared_bytes > max(FREELY_BYTES, most_ratio * stored_bytes):
        raise OverLimit(
            f"{what} would take {declared_bytes // 2**20:,} MiB, but only {stored_bytes:,} bytes are stored. "
            f"The limit is {most_ratio:,} times that. If the file is sound, save it without compression."
        )
