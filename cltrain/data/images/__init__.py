"""Image files: finding, decoding, caching and labelling them."""
