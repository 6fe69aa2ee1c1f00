"""Batches under `torch.compile` and `torch.export`, and on CUDA, XLA and JAX."""

from .cuda import CudaGraphStep
from .gather import DeviceGather
from .prefetch import DevicePrefetcher

__all__ = ["CudaGraphStep", "DeviceGather", "DevicePrefetcher"]
