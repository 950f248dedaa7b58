"""Reads ONNX into the engine's graphs, so that an imported model compiles and trains like any other."""

from cltrain.interop.onnx.importer.files import load_model
from cltrain.interop.onnx.importer.graph import ImportedGraph, takes_channels_first
from cltrain.interop.onnx.importer.reading import UnknownOutput, read_graph
from cltrain.interop.onnx.importer.rules import Host
from cltrain.interop.onnx.importer.running import apply_graph
from cltrain.interop.onnx.importer.serialization import from_skeleton, to_skeleton

__all__ = [
    "Host",
    "ImportedGraph",
    "UnknownOutput",
    "apply_graph",
    "from_skeleton",
    "load_model",
    "read_graph",
    "takes_channels_first",
    "to_skeleton",
]
