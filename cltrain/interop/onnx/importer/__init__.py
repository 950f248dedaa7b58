"""ONNX, read into the engine's graphs, so that an imported model compiles and trains as any other."""

from cltrain.interop.onnx.importer.files import load_model
from cltrain.interop.onnx.importer.graph import ImportedGraph
from cltrain.interop.onnx.importer.layouts import takes_channels_first
from cltrain.interop.onnx.importer.reading import UnknownOutput, read_single
from cltrain.interop.onnx.importer.rules import Host
from cltrain.interop.onnx.importer.running import apply_graph
from cltrain.interop.onnx.importer.skeleton import from_skeleton, to_skeleton

__all__ = [
    "Host",
    "ImportedGraph",
    "UnknownOutput",
    "apply_graph",
    "from_skeleton",
    "load_model",
    "read_single",
    "takes_channels_first",
    "to_skeleton",
]
