"""ONNX, to and from the engine's graphs."""
