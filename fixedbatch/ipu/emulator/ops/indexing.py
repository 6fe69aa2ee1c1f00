"""Choosing rows by their values, with results of a fixed shape."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from ..errors import require, require_type, warn
from ..program import traced


def dynamic_slice(tensor: Tensor, dim: int, start: Tensor, size: int, step: int) -> Tensor:
    """Every `step`th of the `size` rows from `start` along `dim`."""
    require(isinstance(step, int) and step >= 1, f"step must be an integer of at least 1, but is {step!r}.")
    return tensor.index_select(dim, _window(tensor, dim, start, size)[::step])


def dynamic_update(input: Tensor, src: Tensor, dim: int, start: Tensor, size: int) -> Tensor:
    """A copy of `input` with `src` in the `size` rows from `start` along `dim`."""
    rows = _window(input, dim, start, size)
    require_type("src", src, Tensor)
    require(
        (input.dim(), input.dtype) == (src.dim(), src.dtype),
        f"input has {input.dim()} dimensions of {input.dtype}, but src has {src.dim()} of {src.dtype}.",
    )
    return input.index_copy(dim, rows, src)


def _window(tensor: Tensor, dim: int, start: Tensor, size: int) -> Tensor:
    for name, value, kind in ("The input", tensor, Tensor), ("dim", dim, int), ("start", start, Tensor):
        require_type(name, value, kind)
    require(isinstance(size, int) and size >= 1, f"size must be an integer of at least 1, but is {size!r}.")
    if traced() and tensor.size(dim) % size:
        warn(
            f"An IPU would refuse a slice of {size} rows, which is no factor of the {tensor.size(dim)} that there are."
        )
    return start.reshape(1).long() + torch.arange(size)


def fps(src: Tensor, ptr: list[int], ratio: float = 0.5, random_start: bool = False) -> Tensor:
    """Farthest-point sampling: the indices of a share `ratio` of the points between each two entries of `ptr`."""
    require_type("src", src, Tensor)
    require(isinstance(ptr, list) and len(ptr) >= 2, "ptr must be a list of at least two integers.")
    require_type("ratio", ratio, float)
    require_type("random_start", random_start, bool)
    chosen = []
    for begin, end in zip(ptr, ptr[1:]):
        if end > begin:
            points = src.detach()[begin:end].reshape(end - begin, -1)
            last = torch.randint(end - begin, (1,)) if random_start else torch.zeros(1, dtype=torch.long)
            distances = torch.full((end - begin,), math.inf)
            for _ in range(math.ceil(np.float32(end - begin) * np.float32(ratio))):
                chosen.append(last + begin)
                distances = distances.minimum((points - points.index_select(0, last)).square().sum(1))
                last = distances.argmax(0, keepdim=True)
    return torch.cat(chosen)


def nearest(
    x: Tensor, y: Tensor, batch_x: Tensor | list[int] | None = None, batch_y: Tensor | list[int] | None = None
) -> Tensor:
    """For each point of `x`, the index of the nearest point of `y` in the same graph."""
    require_type("x", x, Tensor)
    require_type("y", y, Tensor)
    rows, columns = _graphs_of(x, batch_x), _graphs_of(y, batch_y)
    x, y = (points.detach().reshape(len(points), -1).float() for points in (x, y))
    distances = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")
    return distances.masked_fill(rows[:, None] != columns, math.inf).argmin(1)


def _graphs_of(points: Tensor, batch: Tensor | list[int] | None) -> Tensor:
    if batch is None or (isinstance(batch, list) and not batch):
        return torch.zeros(len(points), dtype=torch.long)
    require_type("A batch vector", batch, (Tensor, list))
    require(len(batch) == len(points), f"A batch vector has {len(batch)} entries for {len(points)} points.")
    return torch.as_tensor(batch)
