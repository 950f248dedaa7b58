"""ONNX, read into the engine's graphs, so that an imported model compiles and trains as any other."""

from cltrain.formats.onnx.importer.files import load_model
from cltrain.formats.onnx.importer.graph import ImportedGraph
from cltrain.formats.onnx.importer.reading import UnknownOutput, read_graph
from cltrain.formats.onnx.importer.rules import Host
from cltrain.formats.onnx.importer.running import apply_graph, run_model

__all__ = ["Host", "ImportedGraph", "UnknownOutput", "apply_graph", "load_model", "read_graph", "run_model"]
