"""Transforms that change values, row by row."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Collection, Sequence

import numpy as np
import torch
from torch import Tensor

from ..assembly.device.rows import HostRows, take
from ..assembly.layout import VALUE
from ..jit import kernel
from ..schema.fields import GRAPHS
from ..sources.source import key_set
from . import names
from .draft import BatchTransform, Draft, require, working_dtype
from .noise import check_probability


@dataclass
class RandomJitter(BatchTransform):
    """Moves each real node by an amount of its own, drawn evenly from `-translate` to `translate` in each dimension.

    Args:
        translate: One number, or one for each dimension.
        keys: What to move. By default it is the positions.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader
        >>> from fixedbatch.transforms import RandomJitter
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> batch = FixedSizeDataLoader(graphs, batch_size=8).first()
        >>> bool((RandomJitter(0.1, keys=["x"])(batch).x - batch.x).abs().max() <= 0.1001)
        True
    """

    translate: float | Sequence[float]
    keys: Collection[str] | None = None

    def __post_init__(self) -> None:
        self._keys = names.POSITIONS if self.keys is None else key_set("keys", self.keys)
        limits = np.asarray(self.translate)
        if limits.dtype.kind not in "iuf" or limits.ndim > 1 or not limits.size or not np.isfinite(limits).all():
            raise ValueError(f"translate must be a number, or one for each dimension, but is {self.translate!r}.")
        self._limits: list[float] = limits.reshape(-1).tolist()

    def _change(self, draft: Draft) -> None:
        keys = names.within(draft.layout, self._keys) if self.keys is None else self._keys
        outputs = require(list(draft.outputs(keys)), self, keys, "Name what to move with keys=.")
        noise = draft.noise(draft.get(outputs[0].field))
        for _, field, _, _ in outputs:
            value, limits = draft.get(field), self._limits
            working_dtype(field, value)
            if len(limits) == 1:
                moves = noise.uniform(*value.shape, most=limits[0])
            elif len(limits) == value.size(-1):
                moves = torch.stack([noise.uniform(*value.shape[:-1], most=most) for most in limits], -1)
            else:
                raise ValueError(
                    f"translate has {len(limits)} numbers, but {field.label} has {value.size(-1)} dimensions.\n"
                    "Pass one number, or one for each."
                )
            draft.put(field, draft.rows(value).restore((value + moves).to(value.dtype), field, value))


@dataclass
class MaskFeatures(BatchTransform):
    """Replaces features of real rows at random, as PyG's `mask_feature` does for each graph.

    Args:
        p: The chance that a feature is replaced.
        mode: `"col"` for whole columns, chosen for each graph; `"row"` for whole rows; `"all"` for single entries.
        fill_value: What takes their place.
        keys: The attributes to mask, in every type that has them.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader
        >>> from fixedbatch.transforms import MaskFeatures
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> batch = MaskFeatures(1.0)(FixedSizeDataLoader(graphs, batch_size=8).first())
        >>> bool(batch.x.any())
        False
    """

    p: float = 0.5
    mode: str = "col"
    fill_value: float = 0
    keys: Collection[str] = ("x",)

    def __post_init__(self) -> None:
        check_probability(self.p)
        key_set("keys", self.keys)
        if self.mode not in ("col", "row", "all"):
            raise ValueError(f"mode must be 'col', 'row' or 'all', but is {self.mode!r}.")

    def _change(self, draft: Draft) -> None:
        outputs = [
            o for key in sorted(self.keys) for o in require(list(draft.outputs([key])), self, [key], "Check keys=.")
        ]
        noise = None
        for output in outputs:
            field, value = output.field, draft.get(output.field)
            if field.targets or output.role != VALUE:
                raise ValueError(f"{field.label} is an index or a mask, and no feature.\nLeave it out of keys.")
            if not _holds(value.dtype, self.fill_value):
                raise ValueError(
                    f"{field.label} has dtype {value.dtype}, which cannot hold fill_value={self.fill_value}."
                )
            noise, rows = noise or draft.noise(value), draft.rows(value)
            shape = [1] * value.dim() if self.mode == "row" else list(value.shape)
            by_graph = self.mode == "col" and field.axis != GRAPHS
            shape[field.dim] = draft.layout.rows[GRAPHS] if by_graph else value.size(field.dim)
            hit = noise.happens(noise.bits(*shape), self.p)
            if by_graph and isinstance(rows, HostRows) and not field.dim and _is_plain(value):
                draft.put(field, _with_columns_filled(value, hit, rows.table[field.axis], self.fill_value))
                continue
            hit = take(hit, field.dim, rows.slots(field.axis)) if by_graph else hit
            draft.put(field, rows.restore(value.masked_fill(hit, self.fill_value), field, value))


def _is_plain(value: Tensor) -> bool:
    return value.dtype in (torch.float32, torch.int64) and not value.requires_grad and value.numel() > 0


def _with_columns_filled(value: Tensor, hits: Tensor, offsets: np.ndarray, fill: float) -> Tensor:
    """On the host a kernel does it in one pass."""
    array = value.numpy().copy()
    _fill_columns(
        array.reshape(len(array), -1), hits.numpy().reshape(len(offsets), -1), offsets, array.dtype.type(fill)
    )
    return torch.from_numpy(array)


@kernel
def _fill_columns(values: np.ndarray, hits: np.ndarray, offsets: np.ndarray, fill: float) -> None:
    for slot in range(len(offsets) - 1):
        if values.shape[1] >= 32:  # Wide rows are taken in order, and narrow ones where they are hit.
            for at in range(offsets[slot], offsets[slot + 1]):
                for column in range(values.shape[1]):
                    values[at, column] = fill if hits[slot, column] else values[at, column]
            continue
        for column in range(values.shape[1]):
            if hits[slot, column]:
                for at in range(offsets[slot], offsets[slot + 1]):
                    values[at, column] = fill


def _holds(dtype: torch.dtype, number: float) -> bool:
    if dtype.is_floating_point or dtype.is_complex:
        return True
    least, most = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return least <= number <= most and number == int(number)
