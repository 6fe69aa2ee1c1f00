"""The IPU and JAX narrow 64-bit integers without looking at them."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..jit import kernel


def check_fits_int32(name: str, tensor: Tensor) -> None:
    readable = tensor.dtype == torch.int64 and tensor.is_cpu and tensor.layout == torch.strided
    if readable and _overflows(tensor.numpy().reshape(-1)):
        value = max(map(int, torch.aminmax(tensor)), key=lambda end: abs(end + 0.5))
        raise ValueError(
            f"{name} holds {value}, which would change in the device's 32-bit integers.\n"
            "Renumber or rescale it, or keep it on the host: exclude_keys leaves it out of a batch."
        )


@kernel
def _overflows(values: np.ndarray) -> bool:
    """One pass without a branch. Shifted up by 2**31, a value that fits has none of its upper bits set."""
    bits = 0
    for at in range(len(values)):
        bits |= values[at] + 2**31
    return bits >> 32 != 0
