"""Sources, features and splits, and the batches that a device makes of them."""
