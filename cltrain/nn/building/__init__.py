"""From a model as written to a tree of layers, and from that tree to a graph."""
