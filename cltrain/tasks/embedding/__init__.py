"""Vectors that lie near each other for samples of one class."""
