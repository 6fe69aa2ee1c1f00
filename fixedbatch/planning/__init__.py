"""Which graphs share a batch. Sizes in, index arrays out; nothing here touches a graph."""

from .packers.binpack import pack
from .strategies import FixedSizeStrategy, OverSizeStrategy

__all__ = ["FixedSizeStrategy", "OverSizeStrategy", "pack"]
