"""Numbers, or arrays of them, for each sample."""
