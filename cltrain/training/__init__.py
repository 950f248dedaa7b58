"""The compiled step, the loop around it, and the run folder."""
