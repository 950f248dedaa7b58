"""Generates OpenCL C: one generator per kernel family, with schedules per kind of device."""
