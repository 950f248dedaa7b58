"""The rules for operators, a file per family. Importing one registers its rules."""

from cltrain.interop.onnx.importer.operators import (  # noqa: F401
    activations,
    constants,
    convolution,
    elementwise,
    indexing,
    matrices,
    normalization,
    pooling,
    reductions,
    resizing,
    shapes,
)
