"""The encoding of text, for tables and configs alike."""

WESTERN = "cp1252"
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]


def encoding_of(content: bytes) -> str:
    """UTF-8, UTF-16, UTF-32 or `WESTERN`. The content must end on a whole character."""
    from charset_normalizer import from_bytes

    # With its defaults it reads Logroño as Logrońo, short files as Chinese and 5°C as 5Â°C, and refuses
    # tables that are full of signs. So only zero bytes admit the wide encodings, and without them the
    # looks of the text do not count: it judges a single letter, and takes UTF-8 if that is valid.
    is_wide = b"\0" in content
    match = from_bytes(
        content,
        cp_isolation=["utf_8", *(_WIDE if is_wide else [WESTERN])],
        steps=1,
        chunk_size=4096 if is_wide else 1,
        threshold=float("inf"),
        preemptive_behaviour=False,
    ).best()
    return match.encoding.replace("_", "-") if match else WESTERN
