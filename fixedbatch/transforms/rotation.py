"""A random rotation for each graph. No matrix product is used, since autocast and TF32 would round the coordinates."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Collection

import numpy as np
import torch
from torch import Tensor

from ..assembly.device.rows import HostRows, Rows
from ..jit import kernel
from ..schema.fields import GRAPHS, Field
from ..sources.source import key_set
from . import names
from .draft import BatchTransform, Draft, require, working_dtype
from .noise import HostNoise, Noise

#: The entries of a symmetric matrix in Voigt's order, which is xx, yy, zz, yz, xz, xy; and the way back.
_FROM_VOIGT, _TO_VOIGT = (0, 5, 4, 5, 1, 3, 4, 3, 2), (0, 4, 8, 5, 2, 1)


@dataclass
class RandomRotate(BatchTransform):
    """Turns each graph about the origin by a rotation of its own, in two or three dimensions.

    Cells, shifts in units of length, forces, normals and stress turn with the positions, under their usual keys.

    Args:
        degrees: As in PyG, the greatest angle or a range of angles. By default all orientations are equally likely.
        axis: In three dimensions, the axis to turn about. With `degrees` it is 0 by default, as in PyG.
        vectors: Further keys that hold vectors.
        tensors: Further keys that hold matrices which turn as stress does.
        fixed: Keys to leave alone, whatever their name.

    Examples:
        >>> import torch
        >>> from torch_geometric.datasets import FakeDataset
        >>> from fixedbatch import FixedSizeDataLoader
        >>> from fixedbatch.transforms import RandomRotate
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> batch = FixedSizeDataLoader(graphs, batch_size=8).first()
        >>> torch.allclose(RandomRotate(vectors=["x"])(batch).x.norm(dim=1), batch.x.norm(dim=1))
        True
    """

    degrees: float | tuple[float, float] | None = None
    axis: int | None = None
    vectors: Collection[str] = ()
    tensors: Collection[str] = ()
    fixed: Collection[str] = ()

    def __post_init__(self) -> None:
        degrees = np.asarray(180 if self.degrees is None else self.degrees)
        if degrees.dtype.kind not in "iuf" or degrees.shape not in ((), (2,)) or not np.isfinite(degrees).all():
            raise ValueError(f"degrees must be a number or a pair of numbers, but is {self.degrees!r}.")
        if self.axis not in (None, 0, 1, 2):
            raise ValueError(f"axis must be 0, 1 or 2, but is {self.axis!r}.")
        self._angles: list[float] = np.radians(degrees if degrees.ndim else [-degrees, degrees]).tolist()
        self._given, fixed = (
            key_set("vectors", self.vectors) | key_set("tensors", self.tensors),
            key_set("fixed", self.fixed),
        )
        self._leading = (names.POSITIONS - fixed).union(self.vectors)

    def _change(self, draft: Draft) -> None:
        for key in self._given:
            require(list(draft.outputs([key])), self, [key], "Check vectors= and tensors=.")
        usual = names.within(draft.layout, names.POSITIONS | names.CELLS | names.VECTORS | names.TENSORS)
        outputs = list(draft.outputs(usual.difference(self.fixed) | self._given))
        positions = names.within(draft.layout, names.POSITIONS)
        leading = [each for each in outputs if each.field.path[-1] in positions] or [*draft.outputs(self._leading)]
        first = require(leading, self, self._leading, "Name what to turn with vectors=.")[0].field
        like = draft.get(first)
        dimensions = like.size(-1) if like.dim() > 1 else first.unit
        if dimensions not in (2, 3):
            raise ValueError(f"{first.label} has {dimensions} dimensions, but a rotation needs 2 or 3.")
        values = [(field, draft.get(field)) for _, field, _, _ in outputs]
        dtype = torch.float64 if any(value.dtype == torch.float64 for _, value in values) else torch.float32
        rows = draft.rows(like)
        matrices = self._matrices(draft.noise(like), draft.layout.rows[GRAPHS], dimensions, dtype)
        for field, value in values:
            rank = self._rank(field, value, draft.layout.rows[field.axis], dimensions)
            if rank and value.numel():
                draft.put(field, _turned(value, field, rank, matrices, rows))

    def _rank(self, field: Field, value: Tensor, steps: int, dimensions: int) -> int:
        """1 for vectors, 2 for matrices, and 0 for a value that has only the name of one."""
        keys, each = {field.name, field.path[-1]}, value.numel() // max(steps, 1)
        if not keys.isdisjoint(self.tensors) or (keys & names.TENSORS and keys.isdisjoint(self.vectors)):
            rank, fits = 2, each == dimensions**2 or (each, dimensions) == (6, 3)
        elif keys & names.CELLS:
            rank, fits = 1, each == dimensions**2
        else:
            rank, fits = 1, (value.size(-1) if value.dim() > 1 else each) == dimensions
        if keys & names.SHIFTS and not value.is_floating_point():  # Whole numbers count cells.
            return 0
        if (fits and not field.outer) or not steps:
            return rank
        if keys & self._given or (each > 1 and not keys & {"norm", "normal"}):
            raise ValueError(
                f"{field.label} has the shape {list(value.shape)}, which is not that of "
                f"{'matrices' if rank == 2 or keys & names.CELLS else 'vectors'} in {dimensions} dimensions.\n"
                f"Reshape it, or if it does not turn, pass fixed=[{field.path[-1]!r}]."
            )
        return 0

    def _matrices(self, noise: Noise, slots: int, dimensions: int, dtype: torch.dtype) -> Tensor:
        """Rows by columns by slots. Each comes from a quaternion of length sqrt(2), and turns in PyG's sense."""
        anyway = dimensions == 3 and self.degrees is None and self.axis is None
        draws = noise.uniform(3 if anyway else 1, slots).to(dtype)
        # On so few numbers, NumPy's operations take a third of the time.
        arrays, (first, *rest) = (np, draws.numpy()) if isinstance(noise, HostNoise) else (torch, draws)
        if anyway:  # After Shoemake.
            radii, angles = [arrays.sqrt(1 + first), arrays.sqrt(1 - first)], [each * math.pi for each in rest]
            real, x, y, z = (r * wave(a) for r, a in zip(radii, angles) for wave in (arrays.cos, arrays.sin))
        else:
            (low, high), axis = self._angles, 2 if dimensions == 2 else self.axis or 0
            halves = first * ((high - low) / 4) + (high + low) / 4
            real, turn, none = arrays.cos(halves) * math.sqrt(2), arrays.sin(halves) * math.sqrt(2), first * 0
            x, y, z = (turn if at == axis else none for at in range(3))
        parts = arrays.concatenate([x, y, z]).reshape(3, -1)
        same, (a, b, c) = real * real - 1, parts * real
        skew = arrays.concatenate([same, c, -b, -c, same, a, b, -a, same]).reshape(3, 3, -1)
        return torch.as_tensor((parts[:, None] * parts + skew)[:dimensions, :dimensions])


def _turned(value: Tensor, field: Field, rank: int, matrices: Tensor, rows: Rows) -> Tensor:
    dtype, size = working_dtype(field, value), matrices.shape[0]
    if rank == 1 and isinstance(rows, HostRows) and value.dtype == dtype == matrices.dtype and not value.requires_grad:
        vectors = value.numpy().copy()
        each = vectors.size // size // rows.layout.rows[field.axis]
        _turn_vectors(vectors.reshape(-1, size), rows.table[field.axis] * each, np.ascontiguousarray(matrices.numpy()))
        return torch.from_numpy(vectors)
    return rows.restore(_turn(value.to(dtype), rank, matrices, rows, field.axis).to(value.dtype), field, value)


@kernel
def _turn_vectors(vectors: np.ndarray, offsets: np.ndarray, matrices: np.ndarray) -> None:
    for slot in range(len(offsets) - 1):
        matrix = matrices[:, :, slot]
        for at in range(offsets[slot], offsets[slot + 1]):
            x, y, z = vectors[at, 0], vectors[at, 1], vectors[at, -1]
            for row in range(len(matrix)):
                planar = matrix[row, 0] * x + matrix[row, 1] * y
                vectors[at, row] = planar + matrix[row, 2] * z if len(matrix) == 3 else planar


def _turn(value: Tensor, rank: int, matrices: Tensor, rows: Rows, axis: int) -> Tensor:
    """The rows go last meanwhile, where torch works on many at once."""
    size, steps = len(matrices), rows.layout.rows[axis]
    by_step = matrices.to(value.dtype).reshape(size * size, -1)
    by_step = (by_step if axis == GRAPHS else by_step.index_select(1, rows.slots(axis))).view(size, size, steps)
    entries = value.reshape(steps, -1).t().contiguous()
    voigt = rank == 2 and len(entries) == 6
    entries = _picked(entries, _FROM_VOIGT) if voigt else entries
    for _ in range(rank):
        entries = (entries.reshape(-1, 1, size, steps) * by_step).sum(2)
        entries = entries.transpose(0, 1) if rank == 2 else entries
    entries = entries.reshape(-1, steps)
    return (_picked(entries, _TO_VOIGT) if voigt else entries).t().reshape(value.shape)


def _picked(entries: Tensor, order: tuple[int, ...]) -> Tensor:
    return torch.stack([entries[at] for at in order])
