"""Augmentations of a whole padded batch, for a loader's `batch_transform`."""

from .compose import Compose
from .edges import DropEdges
from .features import MaskFeatures, RandomJitter
from .rotation import RandomRotate

__all__ = ["Compose", "DropEdges", "MaskFeatures", "RandomJitter", "RandomRotate"]
