"""Drivers, devices, the program cache, launch lists and the tuner."""
