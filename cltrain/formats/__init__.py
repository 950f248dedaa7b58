"""File formats, in terms of arrays and graphs only."""
