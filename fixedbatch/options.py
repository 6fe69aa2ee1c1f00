"""`FixedSizeOptions`: the shape of every batch, and what its padding holds."""

from __future__ import annotations

import copy
import itertools
import json
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, Collection, Iterable, Sequence

import numpy as np
from torch_geometric.data import HeteroData

from .errors import whole_number
from .planning.budget import Budget, spare_rows
from .planning.defaults import smaller_capacities
from .planning.fitting import fit_budget
from .planning.plan import largest
from .planning.shapes import MAX_SHAPES
from .planning.strategies import FixedSizeStrategy
from .schema import literals, serialize
from .schema.axes import EDGE, EXTRA, NODE
from .schema.fields import Schema, require_schema
from .sizing import (
    Counts,
    checked_counts,
    checked_shapes,
    count_for,
    demands_of,
    given_rows,
    graph_slots,
    planned_sizes,
)
from .sources.examine import AnySchema
from .sources.nested.schema import Plain, SampleSchema
from .sources.opening import open_source
from .sources.source import Axes, Dataset, Settings
from .sources.subgraphs.batches import over_epochs, try_batches

_JSON_VERSION = 1
#: No batch with more rows on an axis could be allocated, so such a budget is a mistake.
MOST_ROWS = 2**32
_ARGUMENTS = (
    *("num_nodes", "num_edges", "num_graphs", "node_pad_value", "edge_pad_value", "graph_pad_value"),
    *("pad_graph_defaults", "pad_values", "extra_sizes", "fields"),
)
#: These are written only where they are set.
_OPTIONAL = ("smaller_shapes", "max_graph_nodes", "max_degree", "cutoff")


class FixedSizeOptions:
    """The budget of a padded batch.

    Args:
        num_nodes: Nodes in a batch, or a dict by type. An int holds for each type. One node is kept for
            padding, and two where nodes have coordinates. In a structure, each free slot takes one more.
        num_edges: Edges in a batch, likewise; none is kept. `None` means a complete graph's worth.
        num_graphs: Graph slots in a batch. One is kept for padding.
        node_pad_value: Fills the pad rows of node attributes (default 0), but never indices, ids or bools.
        edge_pad_value: Likewise for edge attributes.
        graph_pad_value: Likewise for graph-level attributes.
        pad_graph_defaults: By key, what pad slots hold of an attribute that is not a tensor.
        pad_values: By key or `(type, key)`, a number or a tensor that overrides the values above.
        extra_sizes: By key or `(type, key)`, the budget of any further axis, such as `{"face": 900}`.
        fields: For nested samples, by a field's dotted path: the options of a graph field whose budget is
            not the one above, or the shape that a tensor field is padded to.
        smaller_shapes: Further budgets, from the smallest up, for the batches that they can hold. Only their
            rows count. `fit` chooses them, given `max_shapes`.
        max_graph_nodes: The most nodes in one graph, or a dict by type, for layers that lay graphs out densely.
            By default a loader takes it from its dataset.
        max_degree: Likewise the most edges that end at one node. By default, the edges of the largest graph.
        cutoff: A length that pad edges exceed, where nodes have coordinates. By default they are 16 long.
            Either way they are longer than every real edge.

    Examples:
        >>> from fixedbatch import FixedSizeOptions
        >>> FixedSizeOptions(num_nodes=100, num_edges=200, num_graphs=8)
        FixedSizeOptions(num_nodes=100, num_edges=200, num_graphs=8)
    """

    def __init__(
        self,
        num_nodes: Counts,
        num_edges: Counts | None = None,
        num_graphs: int = 2,
        node_pad_value: float | None = None,
        edge_pad_value: float | None = None,
        graph_pad_value: float | None = None,
        pad_graph_defaults: Mapping[Any, Any] | None = None,
        *,
        pad_values: Mapping[Any, Any] | None = None,
        extra_sizes: Mapping[Any, int] | None = None,
        fields: Mapping[Any, FixedSizeOptions | Sequence[int]] | None = None,
        smaller_shapes: Sequence[FixedSizeOptions] = (),
        max_graph_nodes: Counts | None = None,
        max_degree: Counts | None = None,
        cutoff: float | None = None,
    ) -> None:
        self.num_nodes = checked_counts("num_nodes", num_nodes, 1)
        complete = self.total_num_nodes * (self.total_num_nodes - 1)
        self.num_edges = checked_counts("num_edges", complete if num_edges is None else num_edges, 0)
        self.num_graphs = graph_slots("num_graphs", num_graphs)
        self.node_pad_value = node_pad_value
        self.edge_pad_value = edge_pad_value
        self.graph_pad_value = graph_pad_value
        self.pad_graph_defaults = dict(pad_graph_defaults or {})
        self.pad_values = dict(pad_values or {})
        self.extra_sizes = checked_counts("extra_sizes", dict(extra_sizes or {}), 0)
        self.fields: dict[str, Any] = {
            str(name): each
            if isinstance(each, FixedSizeOptions)
            else tuple(whole_number(f"fields[{name!r}]", n, 0) for n in each)
            for name, each in (fields or {}).items()
        }
        self.smaller_shapes = tuple(smaller_shapes)
        if len(self.smaller_shapes) >= MAX_SHAPES or not all(
            isinstance(s, FixedSizeOptions) for s in self.smaller_shapes
        ):
            raise ValueError(
                f"smaller_shapes must hold fewer than {MAX_SHAPES} FixedSizeOptions.\nUse fit(max_shapes=...)."
            )
        self.max_graph_nodes = max_graph_nodes and checked_counts("max_graph_nodes", max_graph_nodes, 1)
        self.max_degree = max_degree and checked_counts("max_degree", max_degree, 1)
        if cutoff is not None and not (isinstance(cutoff, Real) and 1e-12 <= float(cutoff) <= 1e6):
            raise ValueError(f"cutoff must be a length between 1e-12 and 1e6, but is {cutoff!r}.")
        self.cutoff = None if cutoff is None else float(cutoff)
        #: Whether a loader's default plan chose this budget, so that another loader follows that plan in it.
        self.adaptive = False
        #: What the constructors saw of the graphs. A collater has no dataset to learn that from.
        self.schema: AnySchema | None = None

    @classmethod
    def fit(
        cls,
        dataset: Dataset,
        batch_size: int | None = None,
        *,
        num_nodes: Counts | None = None,
        num_edges: Counts | None = None,
        strategy: FixedSizeStrategy | Sequence[FixedSizeStrategy] = FixedSizeStrategy.PadToMax,
        shuffle: bool | Sequence[bool] = True,
        multiple_of: int = 1,
        max_shapes: int = 1,
        exclude_keys: Collection[str] | None = None,
        axes: Axes | None = None,
    ) -> FixedSizeOptions:
        """A tight budget that a loader with this strategy and order meets in every epoch.

        Give `batch_size`, `num_nodes` or `num_edges`, or several; the rest is chosen, and the chosen rows
        are rounded up to `multiple_of`. With `max_shapes`, the options also carry smaller shapes, so that a few
        large graphs do not swell every batch. The result depends on no random state.

        `dataset` may be a list of datasets that are to share one shape. `strategy` and `shuffle` may then
        be lists too, with one entry for each.

        Examples:
            >>> from torch_geometric.datasets import FakeDataset
            >>> from fixedbatch import FixedSizeOptions, FixedSizeStrategy
            >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
            >>> options = FixedSizeOptions.fit(graphs, num_nodes=512, strategy=FixedSizeStrategy.BinPack)
            >>> options.num_nodes
            512
        """
        if batch_size is None and num_nodes is None and num_edges is None:
            raise ValueError("fit needs something to start from. Pass batch_size, num_nodes or num_edges.")
        schema, demands = demands_of(dataset, strategy, shuffle, Settings.of(exclude_keys, axes))
        given = given_rows(schema, num_nodes, num_edges)
        slots = None if batch_size is None else graph_slots("batch_size", batch_size)
        multiple = whole_number("multiple_of", multiple_of, 1)
        top, more = fit_budget(schema.axes, demands, slots, given, multiple), checked_shapes(max_shapes) - 1
        smaller = smaller_capacities(max(demands, key=lambda each: len(each.sizes)), top.capacity, top.slots, more)
        return cls.from_budgets(
            schema, [*(Budget.holding(schema.axes, each, top.slots, multiple) for each in smaller), top]
        )

    @classmethod
    def from_dataset(
        cls,
        dataset: Dataset,
        batch_size: int,
        sample_limit: int | None = None,
        progress_bar: bool | None = None,
        *,
        exclude_keys: Collection[str] | None = None,
        axes: Axes | None = None,
    ) -> FixedSizeOptions:
        """The worst case: room for `batch_size - 1` copies of the largest graph. `fit` is far tighter.

        With `sample_limit`, only so many graphs are looked at, and later ones may not fit.
        """
        num_graphs = graph_slots("batch_size", batch_size)
        limit = None if sample_limit is None else whole_number("sample_limit", sample_limit, 1)
        source = open_source(dataset, replace(Settings.of(exclude_keys, axes), limit=limit, progress_bar=progress_bar))
        schema = require_schema(source.schema)
        return cls.above(schema, largest(planned_sizes(source).whole) * (num_graphs - 1), num_graphs)

    @classmethod
    def from_loader(
        cls,
        loader: Iterable[object],
        sample_limit: int = 1000,
        *,
        exclude_keys: Collection[str] | None = None,
        axes: Axes | None = None,
    ) -> FixedSizeOptions:
        """Room for the largest of `sample_limit` batches, taken over as many epochs as that needs.

        A loader that shuffles or samples may later make a larger one.
        """
        batches = itertools.islice(over_epochs(loader), whole_number("sample_limit", sample_limit, 1))
        schema, loads, counts = try_batches(batches, loader, Settings.of(exclude_keys, axes))
        return cls.above(schema, largest(loads), int(counts.max()) + 1)

    @classmethod
    def above(cls, schema: AnySchema, load: np.ndarray, num_graphs: int) -> FixedSizeOptions:
        """Room for `load` real rows on each axis, and for some padding on every one."""
        spare = np.maximum(spare_rows(schema.axes, num_graphs - 1), 1)
        return cls.from_budget(schema, Budget(schema.axes, load + spare, num_graphs))

    @classmethod
    def from_budget(cls, schema: AnySchema, budget: Budget) -> FixedSizeOptions:
        if isinstance(schema, SampleSchema):
            return cls._of_fields(schema, budget)
        rows: dict[str, dict[Any, int]] = {NODE: {}, EDGE: {}, EXTRA: {}}
        for axis, count in zip(budget.axes, budget.rows.tolist()):
            rows[axis.kind][axis.name if axis.kind == EXTRA else axis.store] = count
        typed = issubclass(schema.data_class, HeteroData)
        nodes, edges = (rows[NODE], rows[EDGE]) if typed else (rows[NODE].get(None, 1), rows[EDGE].get(None, 0))
        options = cls(nodes, edges, budget.num_graphs, extra_sizes=rows[EXTRA])
        options.schema = schema
        return options

    @classmethod
    def from_budgets(cls, schema: AnySchema, budgets: Sequence[Budget]) -> FixedSizeOptions:
        """For several shapes, from the smallest up."""
        top = budgets[-1]
        rows = dict.fromkeys(tuple(np.minimum(each.rows, top.rows).tolist()) for each in budgets)
        *smaller, options = (cls.from_budget(schema, Budget(top.axes, each, top.num_graphs)) for each in rows)
        options.smaller_shapes = tuple(smaller)
        return options

    def each_shape(self) -> list[FixedSizeOptions]:
        """These options with each shape as their only one, from the smallest up."""
        return [self.with_rows(shape) for shape in (*self.smaller_shapes, self)]

    def with_rows(self, other: FixedSizeOptions) -> FixedSizeOptions:
        """These options with the rows of `other` as their only shape."""
        options = copy.copy(self)
        options.num_nodes, options.num_edges, options.smaller_shapes = other.num_nodes, other.num_edges, ()
        options.extra_sizes, options.fields = {**self.extra_sizes, **other.extra_sizes}, dict(self.fields)
        for name, own in other.fields.items():
            if isinstance(own, FixedSizeOptions):
                options.fields[name] = self.fields.get(name, own).with_rows(own)
        return options

    @classmethod
    def _of_fields(cls, schema: SampleSchema, budget: Budget) -> FixedSizeOptions:
        """The first graph field's budget at the top, and what differs from it in `fields`."""
        rows, graphs = iter(budget.rows), {}
        for name, each in schema.graphs.items():
            graphs[name] = cls.from_budget(each, Budget(each.axes, [next(rows) for _ in each.axes], budget.num_graphs))
        options = next(iter(graphs.values()), cls(1, 0, budget.num_graphs)).copy()
        shapes = {name: f.shape for name, f in zip(schema.names, schema.fields) if isinstance(f, Plain) and f.ragged}
        options.fields, options.schema = {**dict(list(graphs.items())[1:]), **shapes}, schema
        return options

    def of_field(self, name: str) -> FixedSizeOptions:
        """The options of one graph field of nested samples: its own, and these where it has none."""
        own = self.fields.get(name)
        if own is not None and not isinstance(own, FixedSizeOptions):
            raise ValueError(f"fields[{name!r}] must be a FixedSizeOptions, since that field is a graph.")
        options = self.copy()
        for key in (*_ARGUMENTS, "cutoff") if own else ():
            if key != "num_graphs" and getattr(own, key) is not None and getattr(own, key) != {}:
                setattr(options, key, getattr(own, key))
        return options

    def budget(self, schema: AnySchema) -> Budget:
        """These options as one size for each axis of a schema."""
        if isinstance(schema, SampleSchema):
            for name in self.fields.keys() - schema.names:
                raise ValueError(f"fields names {name!r}, which the samples lack.\nChoose among {schema.names}.")
            each = [self.of_field(name).budget(graph).rows for name, graph in schema.graphs.items()]
            return Budget(schema.axes, [count for rows in each for count in rows], self.num_graphs)
        rows = []
        for axis in schema.axes:
            counts = {NODE: self.num_nodes, EDGE: self.num_edges, EXTRA: self.extra_sizes}[axis.kind]
            count = count_for(axis, counts)
            if count is None:
                raise ValueError(
                    f"The graphs have {axis.label}, but the options give them no budget.\n"
                    f"Set {axis.setting}, or make the options with FixedSizeOptions.fit."
                )
            rows.append(_rows(axis.setting, count))
        budget = Budget(schema.axes, rows, _rows("num_graphs", graph_slots("num_graphs", self.num_graphs)))
        stated = [{NODE: self.max_graph_nodes, EDGE: self.max_degree}.get(axis.kind) for axis in schema.axes]
        most = [(counts and count_for(axis, counts)) or MOST_ROWS for axis, counts in zip(schema.axes, stated)]
        budget.per_graph = np.minimum(budget.per_graph, np.array(most, dtype=np.int64))
        return budget

    def is_hetero(self) -> bool:
        """Whether both nodes and edges are given by type."""
        return isinstance(self.num_nodes, dict) and isinstance(self.num_edges, dict)

    def to_hetero(self, node_types: Iterable[str], edge_types: Iterable[tuple[str, str, str]]) -> FixedSizeOptions:
        """Repeat each plain count for every type, in place, and return these options."""
        if not isinstance(self.num_nodes, dict):
            self.num_nodes = dict.fromkeys(node_types, self.num_nodes)
        if not isinstance(self.num_edges, dict):
            self.num_edges = dict.fromkeys(edge_types, self.num_edges)
        return self

    @property
    def total_num_nodes(self) -> int:
        return _total(self.num_nodes)

    @property
    def total_num_edges(self) -> int:
        return _total(self.num_edges)

    def copy(self) -> FixedSizeOptions:
        return copy.deepcopy(self)

    def to_json(self) -> str:
        """The options as text, to keep beside a checkpoint. `from_json` reads it."""
        values = {name: literals.encode(value, name) for name, value in self._arguments().items()}
        if isinstance(self.schema, Schema) and serialize.is_portable(self.schema):
            values["schema"] = serialize.encode(self.schema)
        values.update({"adaptive": True} if self.adaptive else {})
        return json.dumps({"version": _JSON_VERSION, **values}, allow_nan=False)

    def _arguments(self) -> dict[str, Any]:
        fields = {name: each if isinstance(each, tuple) else each._arguments() for name, each in self.fields.items()}
        later = {name: getattr(self, name) for name in _OPTIONAL}
        later["smaller_shapes"] = [shape._arguments() for shape in self.smaller_shapes]
        own = {name: getattr(self, name) for name in _ARGUMENTS}
        return {**own, "fields": fields, **{name: value for name, value in later.items() if value}}

    @classmethod
    def _from_arguments(cls, fields: Any = (), smaller_shapes: Any = (), **arguments: Any) -> FixedSizeOptions:
        below = {
            name: cls._from_arguments(**each) if isinstance(each, dict) else each for name, each in dict(fields).items()
        }
        if not isinstance(smaller_shapes, (list, tuple)) or not all(isinstance(each, dict) for each in smaller_shapes):
            raise ValueError(f"smaller_shapes must be a list of budgets, but is {smaller_shapes!r}")
        return cls(**arguments, fields=below, smaller_shapes=[cls._from_arguments(**each) for each in smaller_shapes])

    @classmethod
    def from_json(cls, text: str | bytes) -> FixedSizeOptions:
        """Read what `to_json` wrote. Pass a file's bytes, so that its encoding does not matter."""
        try:
            values = json.loads(text)
            version, schema = values.pop("version"), values.pop("schema", None)
            if version == _JSON_VERSION:
                adaptive = values.pop("adaptive", False) is True
                options = cls._from_arguments(**{name: _decoded(name, value) for name, value in values.items()})
                options.schema = None if schema is None else serialize.decode(schema)
                options.adaptive = adaptive
                return options
        except (AttributeError, KeyError, RecursionError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"This is not what FixedSizeOptions.to_json writes: {error!r}") from error
        raise ValueError(f"These options have version {version!r}, not {_JSON_VERSION}.\nUpgrade fixedbatch.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FixedSizeOptions) and literals.same(self._arguments(), other._arguments())

    def __repr__(self) -> str:
        values = {name: getattr(self, name) for name in _ARGUMENTS}
        shown = [f"{name}={v!r}" for name, v in values.items() if v is not None and (name in _ARGUMENTS[:3] or v != {})]
        shown += [f"{name}={getattr(self, name)!r}" for name in _OPTIONAL if getattr(self, name)]
        return f"FixedSizeOptions({', '.join(shown)})"


def _decoded(name: str, value: object) -> object:
    """One argument from the JSON, if it is of the kind that `to_json` writes."""
    try:
        value = literals.decode(value)
    except (LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ValueError(f"{name} cannot be read: {error!r}") from error
    if name.endswith("_value") and isinstance(value, (str, bytes, dict)):
        raise ValueError(f"{name} must be a number, but is {value!r}")
    if name in _ARGUMENTS[6:] and not isinstance(value, dict):
        raise ValueError(f"{name} must be a dict, but is {value!r}")
    return value


def _rows(setting: str, count: object) -> int:
    if (rows := whole_number(setting, count, 0)) > MOST_ROWS:
        raise ValueError(f"{setting}={rows} is past the limit of {MOST_ROWS:,} rows in a batch.\nLower it.")
    return rows


def _total(counts: Counts) -> int:
    return sum(counts.values()) if isinstance(counts, Mapping) else counts
