"""Optimizers, schedules and the loss scale, as tensor expressions."""
