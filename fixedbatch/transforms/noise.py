"""Random numbers that follow from one draw, and are the same on every device.

A `torch.Generator` would differ from device to device, and XLA has none. So each number is a hash of a counter.
"""

from __future__ import annotations

import math
from numbers import Real

import numpy as np
import torch
from torch import Tensor

from ..jit import kernel
from ..schema.fields import CPU

#: Odd, with well mixed bits, and small enough for an `int32`. Products wrap around.
MULTIPLIERS = (0x7FEB352D, 0x21F0AAAD, 0x735A2D97)


class Noise:
    """Draws one number from torch's CPU generator when it is made, and none after that."""

    def __init__(self, device: torch.device) -> None:
        # A CUDA graph would replay a draw on the host as a constant.
        captured = device.type == "cuda" and torch.cuda.is_current_stream_capturing()
        keys = _draw(device if captured else CPU).to(device, non_blocking=device.type == "cuda")
        self._keys, self._device, self._used = keys.unbind(), device, 0

    def hashed(self, numbers: Tensor) -> Tensor:
        """For each `int32` of a vector, a random one. Equal numbers give equal results."""
        bits = (numbers ^ self._keys[0]) * MULTIPLIERS[0]
        bits = ((bits ^ _shifted(bits, 16)) + self._keys[1]) * MULTIPLIERS[1]
        return (bits ^ _shifted(bits, 15)) * MULTIPLIERS[2]

    def bits(self, *shape: int) -> Tensor:
        """Random `int32`s."""
        return self.hashed(torch.arange(*self._counters(shape), dtype=torch.int32, device=self._device)).view(shape)

    def uniform(self, *shape: int, most: float = 1.0) -> Tensor:
        """Evenly between `-most` and `most`."""
        return self.bits(*shape).float() * (most / 2**31)

    def happens(self, bits: Tensor, p: float) -> Tensor:
        """`True` for the share `p` of random bits."""
        count = round(p * 2**32)
        return self._at_most(bits, count - 2**31 - 1) if count else torch.zeros_like(bits, dtype=torch.bool)

    def _at_most(self, bits: Tensor, limit: int) -> Tensor:
        return bits <= limit

    def _counters(self, shape: tuple[int, ...]) -> tuple[int, int]:
        first, self._used = self._used, self._used + math.prod(shape)
        return first, self._used


class HostNoise(Noise):
    """The same numbers from one pass of a kernel."""

    def __init__(self, device: torch.device) -> None:
        self._key, self._used = _draw(device).numpy(), 0

    def hashed(self, numbers: Tensor) -> Tensor:
        bits = numbers.numpy().copy()
        _hash(bits, self._key)
        return torch.from_numpy(bits)

    def bits(self, *shape: int) -> Tensor:
        return torch.from_numpy(self._bits(shape))

    def uniform(self, *shape: int, most: float = 1.0) -> Tensor:
        return torch.from_numpy(self._bits(shape).astype(np.float32) * np.float32(most / 2**31))

    def _at_most(self, bits: Tensor, limit: int) -> Tensor:
        return torch.from_numpy(bits.numpy() <= limit)

    def _bits(self, shape: tuple[int, ...]) -> np.ndarray:
        bits = np.arange(*self._counters(shape), dtype=np.int32)
        _hash(bits, self._key)
        return bits.reshape(shape)


def _shifted(bits: Tensor, places: int) -> Tensor:
    """`bits >> places`. XLA does that by dividing floats, which is exact only once the low bits are cleared."""
    return (bits & -(1 << places)).div(1 << places, rounding_mode="trunc")


def _draw(device: torch.device) -> Tensor:
    return torch.randint(2**63 - 1, (1,), device=device).view(torch.int32)


@kernel
def _hash(numbers: np.ndarray, keys: np.ndarray) -> None:
    first, second = keys[0], keys[1]
    for at in range(len(numbers)):
        bits = np.int32((numbers[at] ^ first) * MULTIPLIERS[0])
        bits = np.int32(((bits ^ (bits >> 16)) + second) * MULTIPLIERS[1])
        numbers[at] = (bits ^ (bits >> 15)) * MULTIPLIERS[2]


def check_probability(p: float) -> None:
    if not (isinstance(p, Real) and 0 <= p <= 1):
        raise ValueError(f"p must be a probability, from 0 to 1, but is {p!r}.")
