"""From a split to batches on a device: their order, their lengths, and each rank's shard."""
