"""Train neural networks from YAML on any GPU or CPU."""
