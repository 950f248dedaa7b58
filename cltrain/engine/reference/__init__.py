"""A NumPy interpreter: the oracle of the tests, and the device of last resort."""
