"""Kernels and schedules for NVIDIA's tensor cores, in inline PTX."""
