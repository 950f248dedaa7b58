"""The rules for operators, with one file for each family. Importing one registers its rules."""

from cltrain.interop.onnx.importer.operators import elementwise, reductions, resizing, shapes, spatial  # noqa: F401
