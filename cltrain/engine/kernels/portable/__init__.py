"""Kernels and schedules in standard OpenCL C, for any device."""
