"""The layers, a file per family. Importing one registers its layers."""

from cltrain.nn.layers import (  # noqa: F401
    activations,
    attention,
    convolution,
    core,
    detection,
    embedding,
    forecasting,
    joins,
    normalization,
    pooling,
    recurrent,
    reductions,
    shapes,
    tabular,
    whitening,
)
