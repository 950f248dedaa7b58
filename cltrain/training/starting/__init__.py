"""What a run starts from: its data, and any earlier weights with the transforms that they need."""

from cltrain.training.starting.start import check_pretrained, prepare_start

__all__ = ["check_pretrained", "prepare_start"]
