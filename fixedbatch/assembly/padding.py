"""What pad rows hold."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..options import FixedSizeOptions
from ..schema.axes import EDGE, NODE
from ..schema.fields import CAT, GRAPHS, Field, Schema
from ..sources.columnar.objects import CONTAINERS


def check_keys(schema: Schema, options: FixedSizeOptions) -> None:
    """Refuse a pad value that would have no effect."""
    known = {name for field in schema.fields for name in field.names}
    indices = {name for field in schema.fields if field.targets for name in field.names}
    for name in options.pad_values:
        if name not in known:
            keys = sorted({field.name for field in schema.fields})
            raise ValueError(f"pad_values names {name!r}, which the batches lack.\nChoose among {keys}.")
        if name in indices:
            raise ValueError(
                f"pad_values names {name!r}, an index, whose padding must point at padding.\nLeave it out."
            )


def pad_rows(field: Field, schema: Schema, options: FixedSizeOptions, steps: int) -> Tensor:
    """The rows that are repeated to pad a tensor that may have `steps` of padding."""
    kind = "graph" if field.axis == GRAPHS else schema.axes[field.axis].kind
    found = field.lookup(options.pad_values) or (field.form != CAT and field.lookup(options.pad_graph_defaults))
    if found and not field.targets:
        return cast_rows(field, f"pad_values[{found[0]!r}]", found[1])
    blanket = getattr(options, f"{kind}_pad_value") if kind in (NODE, EDGE, "graph") else None
    if blanket is not None and not _is_index_id_or_bool(field):
        return cast_rows(field, f"{kind}_pad_value", blanket)
    if field.name == "pos" and kind == NODE and not field.outer and field.width:
        return _lattice(field, steps)
    return torch.full(field.shape(1), neutral_value(field.name, field.dtype), dtype=field.dtype)


def neutral_value(name: str, dtype: torch.dtype) -> int:
    """0; but for class labels, where 0 is a class, the value that torch's losses ignore."""
    return -100 if name == "y" and dtype in (torch.int8, torch.int16, torch.int32, torch.int64) else 0


def pad_object(field: Field, options: FixedSizeOptions) -> object:
    """What a pad slot holds in a list of Python objects."""
    found = field.lookup(options.pad_values) or field.lookup(options.pad_graph_defaults)
    if found:
        return found[1]
    if issubclass(field.holds, np.ndarray):
        return np.zeros(0)
    neutral = field.holds in (str, bytes, *CONTAINERS) or issubclass(field.holds, (np.number, np.bool_, np.str_))
    return field.holds() if neutral else None


def _is_index_id_or_bool(field: Field) -> bool:
    if field.dtype.is_floating_point or field.dtype.is_complex:
        return False
    words = set(field.name.replace(".", "_").split("_"))
    return field.dtype == torch.bool or bool(field.targets or words & {"id", "ids", "idx", "index", "batch"})


def cast_rows(field: Field, setting: str, value: object) -> Tensor:
    try:
        wanted = value.detach().cpu() if isinstance(value, Tensor) else torch.as_tensor(np.asarray(value))
        rows = wanted.to(field.dtype)
        row = (*field.outer, *field.inner)
        rows = (rows.unsqueeze(field.dim) if rows.shape == row and field.unit == 1 else rows).expand(field.shape(1))
    except (RuntimeError, TypeError) as error:
        raise ValueError(
            f"{setting}={value!r} cannot pad {field.label}, which needs a number, or a tensor that "
            f"broadcasts to {list(field.shape(1))}."
        ) from error
    held = wanted.to(field.dtype)
    if field.dtype.is_floating_point or field.dtype.is_complex:
        faithful = torch.equal(held.to(torch.complex128).isfinite(), wanted.isfinite())
    else:
        faithful = held.flatten().tolist() == wanted.flatten().tolist()
    if not faithful:
        raise ValueError(
            f"{setting}={value!r} cannot pad {field.label}, since {field.dtype} cannot hold it.\n"
            f"Give it a value of its own: pad_values={{{field.name!r}: 0}}."
        )
    return rows.contiguous()


def _lattice(field: Field, steps: int) -> Tensor:
    """Positions for pad nodes, such that no pad edge has length zero, in small integers that any dtype holds.

    Pad edges join each pad node to the next, and pad nodes of different types. The
    first coordinate differs in each of those cases, and the others keep 4,096 nodes in space apart.
    """
    node = torch.arange(max(steps, 1))
    digits = [node // 16 ** min(place, 8) % 16 for place in range(field.width)]
    digits[0] += 16 * field.axis
    return torch.stack(digits, dim=1).to(field.dtype).view(-1, *field.inner)
