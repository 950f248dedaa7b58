"""The rules for ATen's operators, with one file for each family. Importing one registers its rules."""

from cltrain.torch.operators import elementwise, indexing, layers, reductions, shapes  # noqa: F401
