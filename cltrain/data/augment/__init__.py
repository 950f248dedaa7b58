"""Random changes to training batches, as tensor expressions inside the compiled step."""

from cltrain.data.augment import geometric, mixing, photometric  # noqa: F401  (Registers them.)
from cltrain.data.augment.base import Augmentation, Augmented, apply_augmentations

__all__ = ["Augmentation", "Augmented", "apply_augmentations"]
