"""The sections of a config, and the factory that builds a model from them."""
