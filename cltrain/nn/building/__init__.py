"""From a model as written to its graph: one walk over its layers and blocks."""
