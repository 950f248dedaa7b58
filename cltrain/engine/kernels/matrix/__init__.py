"""Kernels for the matrix units that OpenCL C can call: those of AMD and Intel."""
