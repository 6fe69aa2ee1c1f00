"""The layout of a batch: every key that it has, with its shape."""

from __future__ import annotations

from functools import cached_property
from typing import Collection, Iterator, NamedTuple

import torch

from ..errors import SchemaError
from ..planning.budget import Budget
from ..schema import paths
from ..schema.axes import EXTRA, StoreKey
from ..schema.fields import CPU, GRAPHS, Field, Schema
from ..schema.paths import Path
from ..schema.quantities import quantity_of

#: What an output is: a field, a mask, each row's graph, each graph's first row, or the graphs' indices.
VALUE, MASK, ASSIGNMENT, POINTER, GRAPH_IDS = "value", "mask", "assignment", "pointer", "graph_ids"


class Output(NamedTuple):
    role: str
    #: Its place, dtype and axis. For anything but a `VALUE`, this is made up to describe it.
    field: Field
    #: Its shape in one micro-batch.
    shape: tuple[int, ...]
    #: For a `VALUE`, the number of the field in the schema.
    number: int = -1


class Layout:
    """The outputs of batches of one schema and budget, in PyG's order."""

    def __init__(
        self, schema: Schema, budget: Budget, follow_batch: Collection[str], masks: bool, graph_ids: bool
    ) -> None:
        self.schema, self.budget = schema, budget
        #: Rows by axis, with the graph slots last.
        self.rows: list[int] = [*budget.rows.tolist(), budget.num_graphs]
        self.per_slot = [*(axis.per_slot for axis in schema.axes), 0]
        # As in PyG, what is added to a batch goes where the graphs' own tensors are.
        self._device = next((field.device for field in schema.fields if field.device != CPU), CPU)
        self.outputs = list(self._pyg_outputs(frozenset(follow_batch)))
        if masks:
            self.outputs += self._masks()
        if graph_ids:
            self.outputs.append(self._helper(GRAPH_IDS, None, ("graph_ids",), GRAPHS))
        taken = {(field.store, field.path[0]) for field in schema.fields}
        for output in self.outputs:
            if output.role != VALUE and (output.field.store, output.field.path[0]) in taken:
                raise SchemaError(
                    f"The graphs have an attribute {paths.describe(output.field.store, output.field.path[:1])}, "
                    "which a padded batch needs for itself.\nRename it, or leave it out with exclude_keys."
                )

    @cached_property
    def keys(self) -> dict[StoreKey, set[str]]:
        """Those of the outputs, by store."""
        found: dict[StoreKey, set[str]] = {store.key: set() for store in self.schema.stores}
        for output in self.outputs:
            found[output.field.store].add(output.field.path[0])
        return found

    @cached_property
    def named(self) -> dict[str, set[str]]:
        """The keys that hold each quantity of a graph in space."""
        found: dict[str, set[str]] = {}
        for field in self.schema.fields if self.schema.has_coordinates else ():
            found.setdefault(quantity_of(field, self.schema.axes), set()).add(field.path[-1])
        return found

    def __deepcopy__(self, memo: object) -> Layout:
        return self

    def _pyg_outputs(self, follow_batch: Collection[str]) -> Iterator[Output]:
        for store in self.schema.stores:
            for number, field in self.schema.by_store[store.key]:
                yield Output(VALUE, field, field.shape(self.rows[field.axis]), number)
                if field.path[0] in follow_batch:
                    for role, suffix in ((ASSIGNMENT, "batch"), (POINTER, "ptr")):
                        path = (f"{field.path[0]}_{suffix}", *field.path[1:])
                        yield self._helper(role, store.key, path, field.axis, field.unit)
            if store.assigned and store.nodes is not None:
                yield self._helper(ASSIGNMENT, store.key, ("batch",), store.nodes)
                yield self._helper(POINTER, store.key, ("ptr",), store.nodes)

    def _masks(self) -> Iterator[Output]:
        for number, axis in enumerate(self.schema.axes):
            for name in axis.keys if axis.kind == EXTRA else [f"{axis.kind}s"]:
                yield self._helper(MASK, axis.store, (f"{name.replace('.', '_')}_mask",), number)
        yield self._helper(MASK, None, ("graphs_mask",), GRAPHS)

    def _helper(self, role: str, store: StoreKey, path: Path, axis: int, unit: int = 1) -> Output:
        dtype = torch.bool if role == MASK else torch.int64
        field = Field(store, path, role, dtype, device=self._device, axis=axis, unit=unit)
        return Output(role, field, (self.rows[GRAPHS] + 1,) if role == POINTER else field.shape(self.rows[axis]))
