"""Generates OpenCL C: what all kernels share, and a folder of kernels for each kind of device."""
