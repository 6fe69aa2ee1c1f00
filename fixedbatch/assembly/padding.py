"""What pad rows hold."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from ..options import FixedSizeOptions
from ..schema import quantities
from ..schema.axes import EDGE, GRAPH, NODE
from ..schema.fields import CAT, GRAPHS, Field, Schema
from ..sources.columnar.objects import CONTAINERS

#: The length of a pad edge, unless the options state a cutoff. Trained potentials reach 4 to 12 angstroms.
_SPACING = 16.0
#: The pad nodes along each side of their lattice.
_SIDE = 16


def check_keys(schema: Schema, options: FixedSizeOptions) -> None:
    """Refuse a pad value that would have no effect."""
    known = {name for field in schema.fields for name in field.names}
    indices = {name for field in schema.fields if field.targets for name in field.names}
    counts = {name for f in schema.fields if quantities.counted_axis(f, schema) is not None for name in f.names}
    for name in options.pad_values:
        if name in counts:
            raise ValueError(f"pad_values names {name!r}, a count, which must sum to the budget.\nLeave it out.")
        if name not in known:
            keys = sorted({field.name for field in schema.fields})
            raise ValueError(f"pad_values names {name!r}, which the batches lack.\nChoose among {keys}.")
        if name in indices:
            raise ValueError(
                f"pad_values names {name!r}, an index, whose padding must point at padding.\nLeave it out."
            )


def pad_rows(field: Field, schema: Schema, options: FixedSizeOptions, steps: int) -> Tensor:
    """The rows that are repeated to pad a tensor that may have `steps` of padding."""
    if given := _given(field, schema, options):
        return cast_rows(field, *given)
    quantity, step = inert_quantity(field, schema, options), spacing(options)
    if quantity == quantities.COORDINATES:
        return _lattice(field, steps, step if is_spatial(field) else 1)
    side = 2 * _SIDE * step  # Pad atoms are then far from their periodic images too.
    values = {
        quantities.CELL: torch.eye(3) * side,
        quantities.RECIPROCAL_CELL: torch.eye(3) * (2 * math.pi / side),
        quantities.VOLUME: torch.tensor(side**3),
        quantities.VECTOR: torch.tensor([step, 0, 0]),
        quantities.LENGTH: torch.tensor(step),
    }
    if quantity in values and field.dtype.is_floating_point:
        value = values[quantity].double().clamp(max=torch.finfo(field.dtype).max).to(field.dtype)
        return value.reshape(field.shape(1)) if value.dim() else value.expand(field.shape(1)).contiguous()
    return torch.full(field.shape(1), neutral_value(field.name, field.dtype), dtype=field.dtype)


def inert_quantity(field: Field, schema: Schema, options: FixedSizeOptions) -> str:
    """The quantity of graphs in space that a field is padded as; "" if it is none, or has the user's value."""
    if _given(field, schema, options) or not schema.has_coordinates:
        return ""
    return quantities.quantity_of(field, schema.axes)


def is_spatial(field: Field) -> bool:
    return field.inner == (3,) and field.dtype.is_floating_point


def spacing(options: FixedSizeOptions) -> float:
    """The least length of a pad edge. It is a power of two, so that every dtype holds its multiples."""
    return _SPACING if options.cutoff is None else 2.0 ** (math.floor(math.log2(options.cutoff)) + 1)


def _given(field: Field, schema: Schema, options: FixedSizeOptions) -> tuple[str, object] | None:
    """The setting that pads a field, and its value."""
    found = field.lookup(options.pad_values) or (field.form != CAT and field.lookup(options.pad_graph_defaults))
    if found and not field.targets:
        return f"pad_values[{found[0]!r}]", found[1]
    kind = GRAPH if field.axis == GRAPHS else schema.axes[field.axis].kind
    blanket = getattr(options, f"{kind}_pad_value") if kind in (NODE, EDGE, GRAPH) else None
    if blanket is None or _is_index_id_or_bool(field):
        return None
    inert = quantities.quantity_of(field, schema.axes) in quantities.INERT and schema.is_structure
    return None if inert else (f"{kind}_pad_value", blanket)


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


def _lattice(field: Field, steps: int, step: float) -> Tensor:
    """Positions for pad nodes, in small multiples of `step` that any dtype holds.

    Pad edges join each pad node to the next, so the nodes wind through the lattice one step at a time, and 4,096
    of them in space are all apart. The first coordinate also keeps apart the pad nodes of different types.
    """
    node = torch.arange(max(steps, 1))
    counts = [node // _SIDE ** min(place, 8) for place in range(field.width)]
    digits = [torch.minimum(count % (2 * _SIDE), 2 * _SIDE - 1 - count % (2 * _SIDE)) for count in counts[:-1]]
    digits.append(_SIDE - (counts[-1] % (2 * _SIDE) - _SIDE).abs())  # It turns without a pause.
    digits[0] += (_SIDE + 1) * field.axis
    return (torch.stack(digits, dim=1) * step).to(field.dtype).view(-1, *field.inner)
