"""The layers, a file per family. Importing one registers its layers."""

from cltrain.nn.layers import (  # noqa: F401
    activations,
    attention,
    convolution,
    core,
    embedding,
    joins,
    normalization,
    pooling,
    reductions,
    shapes,
)
