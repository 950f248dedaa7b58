"""Data parallelism: each rank takes a share of every batch, and all hold the same state."""
