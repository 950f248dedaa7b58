"""The HDF5 format of checkpoints, and its migrations."""
