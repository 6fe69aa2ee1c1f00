"""Nested samples at a fixed size: each graph field by its own budget, and the rest to the graph slots."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch
from torch import Tensor

from ..errors import SchemaError
from ..options import FixedSizeOptions
from ..planning.budget import costs
from ..planning.packers.greedy import shed
from ..planning.plan import Plan
from ..planning.strategies import OverSizeStrategy
from ..schema.fields import STACK, Field, Schema
from ..sources.examine import AnySchema
from ..sources.nested import tree as trees
from ..sources.nested.schema import Plain, SampleColumns, SampleSchema
from .batch import EXTENTS, Losses
from .padder import Padder, Padding
from .padding import cast_rows
from .unpadded.nested import collate_plain
from .unpadded.sequences import Padded, as_tensors, pad_tensors


def padder_for(schema: AnySchema, options: FixedSizeOptions, padding: Padding) -> Padder | SamplePadder:
    return Padder(schema, options, padding) if isinstance(schema, Schema) else SamplePadder(schema, options, padding)


class SamplePadder:
    def __init__(self, schema: SampleSchema, options: FixedSizeOptions, padding: Padding) -> None:
        self.schema, self.padding, self.budget = schema, padding, options.budget(schema)
        self._padders: list[Any] = [
            Padder(field, _graph_options(options, name, schema), padding)
            if isinstance(field, Schema)
            else _PlainPadder(name, field, options, padding)
            for name, field in zip(schema.names, schema.fields)
        ]
        if not schema.graphs and not any(padder.shape for padder in self._padders):
            raise SchemaError(
                "The samples have no graph and no tensor of varying shape, so nothing would mark the pad slots.\n"
                "Pass automatic_padding=True, or use DataLoader."
            )

    def pad(self, columns: SampleColumns, ids: np.ndarray, bounds: np.ndarray, names: np.ndarray, seed: int) -> object:
        ids, names, bounds = ids[bounds[0] : bounds[-1]], names[bounds[0] : bounds[-1]], bounds - bounds[0]
        self.budget.check_count(int(np.diff(bounds).max()), "the batch")
        skipped: list[int] = []
        if self.padding.over_size is OverSizeStrategy.Skip:  # From all fields alike, to keep them aligned.
            sizes = costs(self.budget.axes, columns.sizes(ids))
            kept, left = shed(sizes, Plan(np.arange(len(ids)), bounds), self.budget.capacity)
            skipped, ids, names, bounds = names[left].tolist(), ids[kept.ids], names[kept.ids], kept.bounds
        fields = [padder.pad(field, ids, bounds, names, seed) for padder, field in zip(self._padders, columns.fields)]
        if skipped:
            state = next(vars(batch) for batch, p in zip(fields, self._padders) if isinstance(p, Padder))
            state[EXTENTS] = state[EXTENTS]._replace(losses=Losses(skipped, [], state[EXTENTS].layout.budget.rows * 0))
        return self.schema.tree.build(iter(fields))


class _PlainPadder:
    def __init__(self, name: str, plain: Plain, options: FixedSizeOptions, padding: Padding) -> None:
        self.name, self.plain, self.slots = name, plain, options.num_graphs
        given = options.fields.get(name)
        varies = given is not None or plain.ragged or padding.automatic_padding
        #: The shape that a tensor is padded to, or `()` if it is only stacked.
        self.shape = (plain.shape if given is None else given) if varies else ()
        if not isinstance(self.shape, tuple) or (self.shape and len(self.shape) != len(plain.shape)):
            raise ValueError(f"fields[{name!r}] must be a shape of {len(plain.shape)} dimensions, but is {given!r}.")
        self.whole = plain.irregular or padding.automatic_padding == "shapes"
        neutral = "" if plain.kind == trees.TEXT else padding.padding_value if self.shape else 0
        self.value: Any = {**options.pad_graph_defaults, **options.pad_values}.get(name, neutral)
        if plain.dtype is not None and not self.shape:
            blanket = None if plain.dtype == torch.bool or name in options.pad_values else options.graph_pad_value
            setting = f"pad_values[{name!r}]" if blanket is None else "graph_pad_value"
            field = Field(None, (name,), STACK, plain.dtype, (), plain.shape)
            self.value = cast_rows(field, setting, self.value if blanket is None else blanket)

    def pad(self, values: list[Any], ids: np.ndarray, bounds: np.ndarray, names: np.ndarray, seed: int) -> object:
        plain, values = self.plain, [values[at] for at in ids.tolist()]
        if plain.kind == trees.NOTHING:
            return None
        if self.shape:
            padded = self._pad_tensors(values, names)
            return Padded(self._spread(padded.values, bounds, self.value), self._spread(padded.lengths, bounds, 0))
        if plain.kind == trees.CUSTOM:
            if not values:
                raise SchemaError(f"A step has no samples to collate {trees.describe(self.name)} from.\nDrop it.")
            batched = collate_plain(self.name, plain.kind, values, names.tolist())
            return trees.map_fields(batched, lambda field: self._spread(field, bounds, self.value))
        return self._spread(values if plain.kind == trees.TEXT else self._stack(values, names), bounds, self.value)

    def _pad_tensors(self, values: list[Any], names: np.ndarray) -> Padded:
        tensors = as_tensors(values) or [torch.zeros(self.shape, dtype=self.plain.dtype)]
        self._check(tensors[0].dtype, tensors[0].dim() == len(self.shape), tensors[0].shape, names)
        padded = pad_tensors(tensors, self.name, names, self.value, self.shape, self.whole)
        return padded if values else Padded(padded.values[:0], padded.lengths[:0])

    def _stack(self, values: list[Any], names: np.ndarray) -> Tensor:
        plain = self.plain
        if not values:
            return torch.zeros((0, *plain.shape), dtype=plain.dtype)
        if plain.kind == trees.NUMBER and torch.can_cast(torch.tensor(values).dtype, plain.dtype):
            return torch.tensor(values, dtype=plain.dtype)
        stacked = collate_plain(self.name, plain.kind, values, names)
        self._check(stacked.dtype, stacked.shape[1:] == plain.shape, stacked.shape[1:], names)
        return stacked

    def _check(self, dtype: torch.dtype, shaped: bool, shape: Sequence[int], names: np.ndarray) -> None:
        if dtype != self.plain.dtype or not shaped:
            raise SchemaError(
                f"From sample {names[0]} on, {trees.describe(self.name)} has dtype {dtype} and shape {list(shape)}, "
                f"unlike the {self.plain.dtype} and {list(self.plain.shape)} of earlier samples.\nMake them agree, or "
                f"give its largest shape in the options, as fields={{{self.name!r}: shape}}."
            )

    def _spread(self, real: Any, bounds: np.ndarray, value: Any) -> Any:
        """Give each micro-batch's rows its slots, and fill the rest."""
        spans = list(zip(bounds.tolist(), bounds[1:].tolist()))
        if isinstance(real, list):
            filler = value if isinstance(value, (str, bytes)) else None
            return [each for low, high in spans for each in real[low:high] + [filler] * (self.slots - high + low)]
        if not isinstance(real, Tensor) or real.shape[:1] != (bounds[-1],):
            raise SchemaError(
                f"The function registered for {trees.describe(self.name)} gives a {type(real).__name__} without a "
                "row for each sample, which cannot be padded.\nMake it return tensors with the samples first."
            )
        padded = real.new_empty((len(spans) * self.slots, *real.shape[1:]))
        padded[:] = 0 if real.dtype == torch.bool and not isinstance(value, Tensor) else value
        for at, (low, high) in enumerate(spans):
            padded[at * self.slots : at * self.slots + high - low] = real[low:high]
        return padded


def _graph_options(options: FixedSizeOptions, name: str, schema: SampleSchema) -> FixedSizeOptions:
    """A field's options, less the pad values that are meant for other fields."""
    own = options.of_field(name)

    def has(graph: Schema, key: object) -> bool:
        return any(field.lookup({key: None}) for field in graph.fields)

    for key in list(own.pad_values):
        elsewhere = key in schema.names or any(has(graph, key) for graph in schema.graphs.values())
        if elsewhere and not has(schema.graphs[name], key):
            del own.pad_values[key]
    return own
