"""The `weights` option of a block: where the file is, and which tensor goes to which layer."""
