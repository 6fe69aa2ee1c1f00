"""The IPU and JAX narrow 64-bit integers without looking at them."""

from __future__ import annotations

import torch
from torch import Tensor


def check_fits_int32(name: str, tensor: Tensor) -> None:
    if tensor.dtype == torch.int64 and tensor.is_cpu and tensor.numel():
        for value in map(int, torch.aminmax(tensor)):
            if not -(2**31) <= value < 2**31:
                raise ValueError(
                    f"{name} holds {value}, which would change in the device's 32-bit integers.\n"
                    "Renumber or rescale it, or keep it on the host: exclude_keys leaves it out of a batch."
                )
