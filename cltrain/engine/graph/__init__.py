"""Tensors, primitives, shape rules and gradients."""
