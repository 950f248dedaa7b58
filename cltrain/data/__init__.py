"""Sources, splits and transforms, and the batches that a device makes of them."""
