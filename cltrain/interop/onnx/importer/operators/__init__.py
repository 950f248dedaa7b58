"""The rules for operators, with one file for each family. Importing one registers its rules."""

from cltrain.interop.onnx.importer.operators import (  # noqa: F401
    attention,
    elementwise,
    reductions,
    resizing,
    shapes,
    spatial,
)
