"""Configs: YAML with source positions, `extends`, overrides, and the base of all components."""
