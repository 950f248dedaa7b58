"""Reads ONNX into the engine's graphs, so that an imported model compiles and trains like any other."""

from cltrain.interop.onnx.importer import operators  # noqa: F401  (registers their rules)
