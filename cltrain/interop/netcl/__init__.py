"""The layer lists and model files of netcl, another OpenCL trainer."""
