"""Models that other programs wrote. They have a network and a schema, but no data and no training."""
