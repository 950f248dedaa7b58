"""Weights that lie as a CPU's schedules multiply them, and so need no packing.

A panel holds all rows of a few columns: the array is (panels, depth, columns of a panel). A contraction
whose b is a view of one has the panel's width as its attribute `panel`. With the attribute `planes`, a
convolution's b holds Winograd's planes in the place of its taps.
"""

_FEWEST_TO_PAD = 8
"""Panels. The last may then be partly empty."""


def panel_width(columns: int, vector_width: int) -> int | None:
    """That of the best register block which divides the columns."""
    widths = [vectors * vector_width for vectors in ((4, 3, 2) if vector_width == 16 else (2, 3))]
    whole = [width for width in widths if columns % width == 0]
    return whole[0] if whole else widths[0] if columns > _FEWEST_TO_PAD * widths[0] else None
