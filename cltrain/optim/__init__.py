"""Optimizers, schedules and the loss scale, as tensor expressions."""

from cltrain.optim import muon  # noqa: F401  (Registers it.)
