"""Random numbers for planning: SplitMix64, so that a seed means one plan under every NumPy version."""

from __future__ import annotations

import hashlib

import numpy as np

from ..jit import kernel, subroutine


def derive_seed(*numbers: int) -> int:
    """One 62-bit seed for each tuple of integers."""
    digest = hashlib.blake2b(repr(tuple(map(int, numbers))).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 2


def new_state(seed: int) -> np.ndarray:
    return np.array([derive_seed(seed)], dtype=np.uint64)


def permutation(count: int, state: np.ndarray) -> np.ndarray:
    order = np.arange(count, dtype=np.int64)
    _shuffle(order, state)
    return order


@subroutine
def draw(state: np.ndarray, count: int) -> int:
    """A number in `range(count)`, for a count below 2**32."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    bits = state[0]
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(  # type: ignore[return-value]
        ((bits >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32)
    )


@kernel
def _shuffle(order: np.ndarray, state: np.ndarray) -> None:
    for at in range(1, len(order)):
        other = draw(state, at + 1)
        order[at], order[other] = order[other], order[at]
