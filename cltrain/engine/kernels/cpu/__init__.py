"""Kernels and schedules for CPU drivers, where a work-group is one item with vector registers."""
