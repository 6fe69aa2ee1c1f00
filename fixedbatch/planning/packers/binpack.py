"""The search for the fewest batches."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from ...errors import OverSizeError, whole_number
from ..plan import NO_IDS, Plan, chunks, largest, totals
from ..rng import derive_seed
from .dealing import Dealer
from .greedy import largest_first, next_fit, shed

#: Sizes stay below this, so that sums over billions of graphs fit 64 bits.
MAX_SIZE = 2**40
#: Past this many graphs, one deal a quarter of a percent above the bound is all that is tried.
_MANY = 500_000


def pack(sizes: ArrayLike, capacity: ArrayLike, *, max_items: int | None = None, seed: int = 0) -> list[np.ndarray]:
    """Group items into as few packs as possible, in bounded time.

    Args:
        sizes: Non-negative integers, items by axes, or one for each item.
        capacity: What a pack holds on each axis. All of it may be used.
        max_items: The most items in a pack.
        seed: Each seed gives other packs.

    Returns:
        One array of item indices for each pack.

    Examples:
        >>> from fixedbatch.planning import pack
        >>> sorted(sorted(p.tolist()) for p in pack([[6, 1], [5, 2], [4, 3], [5, 2]], (10, 4)))
        [[0, 2], [1, 3]]
    """
    return _pack(as_sizes("sizes", sizes), as_sizes("capacity", capacity).reshape(-1), max_items, seed)


def _pack(sizes: np.ndarray, capacity: np.ndarray, max_items: int | None, seed: int) -> list[np.ndarray]:
    if sizes.ndim == 1 and (len(capacity) == 1 or len(sizes) == 0):
        sizes = sizes.reshape(-1, len(capacity))
    if sizes.ndim != 2 or sizes.shape[1] != len(capacity):
        raise ValueError(f"sizes has shape {sizes.shape}, but capacity calls for (items, {len(capacity)}).")
    slots = max(len(sizes), 1) if max_items is None else whole_number("max_items", max_items, 1)
    if (largest(sizes) > capacity).any():
        item, axis = np.argwhere(sizes > capacity)[0]
        raise OverSizeError(
            f"item {item} has size {sizes[item, axis]} on axis {axis}, but the capacity is {capacity[axis]}.\n"
            f"Raise the capacity to {largest(sizes)[axis]}, or leave out the larger items."
        )
    return fewest_batches(Dealer(sizes, capacity, slots), whole_number("seed", seed, 0)).batches()


def as_sizes(name: str, values: ArrayLike) -> np.ndarray:
    """Check the argument called `name`, and return it as the kernels want it."""
    array = np.asarray(values)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, but has dtype {array.dtype}.")
    if array.size and not 0 <= array.min() <= array.max() < MAX_SIZE:
        raise ValueError(f"{name} must lie between 0 and 2**40, but spans {array.min()} to {array.max()}.")
    return np.require(np.atleast_1d(array), np.int64, ["C", "W"])


def lower_bound(sizes: np.ndarray, capacity: np.ndarray, slots: int) -> int:
    """No plan has fewer batches: by graph slots, by total rows, or by graphs over half the capacity."""
    by_rows = -(-totals(sizes) // np.maximum(capacity, 1))
    by_halves = [np.count_nonzero(column > room // 2) for column, room in zip(sizes.T, capacity)]
    return int(max([-(-len(sizes) // slots), *by_rows, *by_halves]))


def fewest_batches(dealer: Dealer, seed: int = 0, effort: float = 1) -> Plan:
    """The shortest plan that a few deals and a greedy packer find."""
    sizes, capacity, slots = dealer.sizes, dealer.capacity, dealer.slots
    if len(sizes) == 0:
        return chunks(NO_IDS, 1)
    bound = lower_bound(sizes, capacity, slots)
    failed = bound + bound // 400 * (len(sizes) > _MANY)
    best = _deal_and_spill(dealer, failed, seed, effort)
    for attempt in range(min(6, _MANY // len(sizes))):
        if best.num_batches - failed < 2:
            break
        target = failed + max(1, (best.num_batches - failed) // 3)
        plan = _deal_and_spill(dealer, target, derive_seed(seed, attempt), effort / 2)
        if plan.num_batches > target:
            failed = target
        best = min(best, plan, key=lambda candidate: candidate.num_batches)
    if best.num_batches > bound + bound // (50 if len(sizes) > _MANY else 200):
        greedy = largest_first(sizes, capacity, slots)
        if greedy.num_batches < best.num_batches:
            return dealer.reshuffle(greedy, 0, seed)
    return best


def _deal_and_spill(dealer: Dealer, batches: int, seed: int, effort: float) -> Plan:
    """Deal into `batches`, and put what is left over into further ones."""
    deal = dealer.deal(batches, 0, seed, effort)
    if deal.fits:
        return deal.plan
    kept, left = shed(dealer.sizes, deal.plan, dealer.capacity)
    return kept.then(next_fit(dealer.sizes, left, dealer.capacity, dealer.slots))
