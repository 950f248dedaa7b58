"""The layers, a file per family. Importing one registers its layers."""

from cltrain.nn.layers import activations, convolution, core, normalization, pooling, residual  # noqa: F401
