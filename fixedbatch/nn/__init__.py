"""Models that learn from a padded batch exactly what they learn from the unpadded one."""

from .batch_norm import MaskedBatchNorm
from .checks.check import ModelCheck, check_model
from .collect import collect
from .convert.make import make_static
from .convert.static import use_masks
from .convert.unmasked import static_operations
from .losses import (
    masked_accuracy,
    masked_binary_cross_entropy_with_logits,
    masked_cross_entropy,
    masked_l1_loss,
    masked_loss,
    masked_mean,
    masked_mse_loss,
    masked_nll_loss,
)
from .masks import masked_form
from .neighbors import knn_graph, radius_graph

__all__ = [
    "MaskedBatchNorm",
    "ModelCheck",
    "check_model",
    "collect",
    "knn_graph",
    "make_static",
    "masked_accuracy",
    "masked_binary_cross_entropy_with_logits",
    "masked_cross_entropy",
    "masked_form",
    "masked_l1_loss",
    "masked_loss",
    "masked_mean",
    "masked_mse_loss",
    "masked_nll_loss",
    "radius_graph",
    "static_operations",
    "use_masks",
]
