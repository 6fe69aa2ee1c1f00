"""Tensors of varying shape, padded into one."""

from __future__ import annotations

import re
from operator import attrgetter
from typing import Any, NamedTuple, Tuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...errors import OverSizeError, SchemaError
from ...schema.survey import Ids
from ...sources.examine import is_irregular, unlike_tensors
from ...sources.nested.tree import describe

Shape = Tuple[int, ...]
_EDGES = re.compile(r"edge_?(index|indices|idx|list)[^.]*$|(^|\.)(senders|receivers|_?idx_[ij]|edge_(src|dst))$")
_shape, _dtype = attrgetter("shape"), attrgetter("dtype")


class Padded(NamedTuple):
    """Tensors of varying shape as one.

    Attributes:
        values: Samples by the padded shape.
        lengths: Each sample's length in dimension 0, and 0 for a pad slot. Where another dimension varies
            apart from that one, each sample's whole shape: samples by dimensions.

    Examples:
        >>> import torch
        >>> from fixedbatch import Padded
        >>> words = Padded(values=torch.tensor([[7, 8], [9, 0]]), lengths=torch.tensor([2, 1]))
        >>> words.mask.tolist()
        [[True, True], [True, False]]
    """

    values: Tensor
    lengths: Tensor

    @property
    def mask(self) -> Tensor:
        """`True` for real entries, over the samples and the dimensions that `lengths` covers."""
        lengths = self.lengths.unsqueeze(1) if self.lengths.dim() == 1 else self.lengths
        mask = torch.ones(len(lengths), dtype=torch.bool, device=lengths.device)
        for dim, sizes in enumerate(lengths.unbind(1), 1):
            inside = torch.arange(self.values.size(dim), device=sizes.device) < sizes.view(-1, *[1] * dim)
            mask = mask.unsqueeze(-1) & inside
        return mask


def as_tensors(values: list[Any]) -> list[Tensor]:
    if all(isinstance(value, Tensor) for value in dict(zip(map(type, values), values)).values()):
        return values
    return [
        value if isinstance(value, Tensor) else torch.tensor(np.ascontiguousarray(value)).view(value.shape)
        for value in values
    ]


def pad_tensors(
    tensors: list[Tensor], name: str, ids: Ids, value: float, shape: Shape | None = None, whole: bool | None = None
) -> Padded:
    """Pad at least one tensor, of at least one dimension, to `shape`: by default the largest in each dimension.

    `whole` says whether `lengths` gives whole shapes; by default it does where it must.
    """
    if _EDGES.search(name) and not tensors[0].is_floating_point():
        raise SchemaError(
            f"In sample {ids[0]}, {describe(name)} is named like an edge index, and as a sequence it would get no "
            "offsets.\nMake its graph a Data, describe the sample with register_format, or rename the field."
        )
    first, shapes = tensors[0], list(map(_shape, tensors))
    distinct = set(shapes)
    if len(set(map(len, distinct))) > 1 or len(set(map(_dtype, tensors))) > 1:
        at = next(at for at, each in enumerate(tensors) if (each.dim(), each.dtype) != (first.dim(), first.dtype))
        raise unlike_tensors(name, ids[at], shapes[at], tensors[at].dtype, ids[0], first.shape, first.dtype)
    most = tuple(map(max, zip(*distinct)))
    if shape is not None and any(size > limit for size, limit in zip(most, shape)):
        at = next(at for at, each in enumerate(shapes) if any(size > limit for size, limit in zip(each, shape)))
        raise OverSizeError(
            f"In sample {ids[at]}, {describe(name)} has the shape {list(shapes[at])}, but is padded to {list(shape)}."
            f"\nGive it a larger shape in the options: fields={{{name!r}: {tuple(map(max, most, shape))}}}."
        )
    shape = most if shape is None else tuple(shape)
    if first.is_floating_point() or first.is_complex() or (-(2**53) < value < 2**53 and _holds(first.dtype, value)):
        values = _fill(tensors, shapes, shape, most, len({each[1:] for each in distinct}) == 1, value)
    else:
        raise ValueError(f"{value!r} cannot pad {describe(name)}, of dtype {first.dtype}.\nChoose another value.")
    whole = is_irregular(distinct) if whole is None else whole
    lengths = np.array(shapes if whole else [each[0] for each in shapes], dtype=np.int64)
    return Padded(values, torch.from_numpy(lengths).to(first.device))


def _holds(dtype: torch.dtype, value: float) -> bool:
    return dtype == torch.bool or torch.tensor(int(value)).to(dtype).item() == value


def _fill(
    tensors: list[Tensor], shapes: list[Shape], shape: Shape, most: Shape, rows_alike: bool, value: float
) -> Tensor:
    value = 0 if tensors[0].dtype == torch.bool else value
    if rows_alike and shape[1:] == most[1:]:
        if shape == most:
            return pad_sequence(tensors, True, value)
        longest = tensors[0].new_zeros(()).expand(shape)
        return pad_sequence([*tensors, longest], True, value)[:-1]
    padded = tensors[0].new_full((len(tensors), *shape), value)
    for at, (tensor, sizes) in enumerate(zip(tensors, shapes)):
        padded[at][tuple(map(slice, sizes))] = tensor
    return padded
