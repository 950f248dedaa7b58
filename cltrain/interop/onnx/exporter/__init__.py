"""ONNX, written from the engine's graphs, so that a new layer needs no exporter."""

from cltrain.interop.onnx.exporter.convert import to_onnx

__all__ = ["to_onnx"]
