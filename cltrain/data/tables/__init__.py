"""Tables as people save them: reading their cells, typing their columns, and encoding them for a model."""
