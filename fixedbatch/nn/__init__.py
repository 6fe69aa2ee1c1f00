"""Models that learn from a padded batch exactly what they learn from the unpadded one."""

from .batch_norm import MaskedBatchNorm
from .check import ModelCheck, check_model
from .collect import collect
from .form import masked_form
from .losses import (
    masked_binary_cross_entropy_with_logits,
    masked_cross_entropy,
    masked_l1_loss,
    masked_loss,
    masked_mean,
    masked_mse_loss,
)
from .static import make_static, use_masks

__all__ = [
    "MaskedBatchNorm",
    "ModelCheck",
    "check_model",
    "collect",
    "make_static",
    "masked_binary_cross_entropy_with_logits",
    "masked_cross_entropy",
    "masked_form",
    "masked_l1_loss",
    "masked_loss",
    "masked_mean",
    "masked_mse_loss",
    "use_masks",
]
