"""A survey: the lengths and kinds of every graph's attributes, before any meaning is given to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Collection, Iterator, Union

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, HeteroData
from torch_geometric.data.data import BaseData
from torch_geometric.data.storage import BaseStorage
from torch_geometric.typing import SparseTensor, TensorFrame

from ..errors import SchemaError
from . import paths, pyg, quantities, sampled
from .axes import NODE, StoreKey
from .fields import CAT, NUMBER, OBJECT, STACK, Field, Store
from .paths import Path, Position
from .roles import roles_of

#: What messages call some graphs: their indices in the dataset.
Ids = Union["Sequence[int]", np.ndarray]
ALIKE = "Make the graphs agree, or leave the attribute out with exclude_keys."


@dataclass
class SeenField:
    #: Its axis and targets are not yet set.
    field: Field
    #: A graph that has it so, for messages.
    witness: int
    #: Its rows in each graph.
    lengths: np.ndarray
    #: The node types that its elements point into, where PyG's own rule applies.
    aims: tuple[StoreKey, ...] = ()
    #: Otherwise what `__inc__` returned, graphs by elements, unless that was all zero.
    increments: np.ndarray | None = None
    #: Whether it was always a bare empty tensor, which goes with any shape.
    blank: bool = False
    #: Its axis, where the library that the graph came from says so.
    role: str | None = None
    #: The kind of axis that `aims` mean.
    aimed: str = NODE


@dataclass
class SeenStore:
    store: Store
    witness: int
    #: Each graph's nodes, if it has any.
    counts: np.ndarray | None
    fields: dict[Path, SeenField]


@dataclass
class Survey:
    data_class: type
    #: What messages call each graph.
    ids: np.ndarray
    stores: dict[StoreKey, SeenStore]
    #: A graph with the most types, to try its `__inc__` on.
    example: BaseData | None = None

    def fields(self) -> Iterator[SeenField]:
        return (seen for store in self.stores.values() for seen in store.fields.values())


def survey(graphs: Sequence[BaseData], ids: Ids, exclude: Collection[str]) -> Survey:
    """Look at some graphs, and insist that they agree on keys, dtypes and widths."""
    ids = np.asarray(ids, dtype=np.int64)
    _check_classes(graphs, ids)
    found = Survey(type(graphs[0]), ids, {}, max(graphs, key=lambda graph: len(pyg.stores(graph))))
    for key in dict.fromkeys(key for graph in graphs for key in pyg.stores(graph)):
        stores = pyg.stores_of_type(graphs, key)
        at = [i for i, held in enumerate(pyg.contents(stores)) if held or key is None]
        if at:
            seen = _survey_store(key, [graphs[i] for i in at], [stores[i] for i in at], ids[at], exclude)
            found.stores[key] = seen if len(at) == len(graphs) else _spread(seen, at, len(graphs))
    return found


def ignored_keys(store: Store, exclude: Collection[str]) -> set[str]:
    """The keys that do not become fields. PyG drops `ptr`, and overwrites `batch`."""
    return {"num_nodes", "ptr", *exclude, *(["batch"] if store.assigned else [])}


def node_counts(stores: Sequence[BaseStorage], counted_by: str | None) -> list[int]:
    """`store.num_nodes` of each store, and 0 for a missing one."""
    counts = []
    for store, held in zip(stores, pyg.contents(stores)):
        if "num_nodes" in held or not held:
            counts.append(held.get("num_nodes", 0))
        else:
            counts.append(held[counted_by].shape[0] if counted_by in held else store.num_nodes)
    return counts


def increments(
    field: Field, graphs: Sequence[BaseData], stores: Sequence[BaseStorage], values: Sequence[object]
) -> np.ndarray:
    """What `__inc__` returns, graphs by the elements of `(*outer, *inner)`; one column if all are alike."""
    key = paths.rule_key(field.path)
    steps = [graph.__inc__(key, value, store) for graph, store, value in zip(graphs, stores, values)]
    if any(isinstance(step, Tensor) for step in steps):
        table = torch.stack([torch.as_tensor(step) for step in steps]).cpu().numpy()
    else:
        table = np.array(steps)
    if table.ndim == 1:
        return table.astype(np.int64)[:, None]
    shape = (*field.outer, 1, *field.inner)
    table = table.reshape(len(table), *[1] * (len(shape) + 1 - table.ndim), *table.shape[1:])
    return np.broadcast_to(table, (len(table), *shape)).reshape(len(table), -1).astype(np.int64)


def form_of(value: object) -> str:
    """How PyG collates a value. `CAT` stands for any tensor."""
    if isinstance(value, Tensor):
        return CAT
    if isinstance(value, (int, float)):
        return NUMBER
    if isinstance(value, Mapping) and value:
        return "dict"
    first = value[0] if isinstance(value, Sequence) and not isinstance(value, str) and value else None
    return "list" if isinstance(first, (Tensor, SparseTensor)) else OBJECT


def summary(field: Field) -> str:
    """What a field holds, for a message. Fields that can share a batch have the same summary."""
    if field.form in (OBJECT, NUMBER):
        return "a Python " + field.form
    shape = field.inner if field.form == STACK else (*field.outer, "*", *field.inner)
    return f"a {field.dtype} tensor of shape [{', '.join(map(str, shape))}] on {field.device}"


def lacking(seen: SeenField, counts: np.ndarray | None, graphs: int) -> SeenField | None:
    """What graphs without a label count as having, since they get NaN for it. `None` if `seen` is no label."""
    field, rows = seen.field, int(seen.lengths.max(initial=0))
    if not quantities.is_label(field):
        return None
    lengths = np.full(graphs, rows) if field.form != CAT or quantities.is_whole(field, rows) else counts
    return None if lengths is None else replace(seen, lengths=lengths)


def differ(what: str, one: int, one_has: object, other: int, other_has: object) -> SchemaError:
    return SchemaError(f"In graph {one}, {what} is {one_has}, but in graph {other} it is {other_has}.\n{ALIKE}")


def check_keys(store: StoreKey, one: int, keys: Collection[Path], other: int, others: Collection[Path]) -> None:
    keys, others = dict.fromkeys(keys), dict.fromkeys(others)
    for path in (*keys, *others):
        if (path in keys) != (path in others):
            states = ("present", "missing") if path in keys else ("missing", "present")
            raise differ(paths.describe(store, path), one, states[0], other, states[1])


def class_error(index: int, cls: type, expected: type) -> SchemaError:
    return SchemaError(
        f"graph {index} is a {cls.__name__}, but the others are {expected.__name__}.\nGive all graphs one class."
    )


def check_format(index: int, format: str, expected: str) -> None:
    if format != expected:
        names = [name or "pyg" for name in (format, expected)]
        raise SchemaError(f"graph {index} has the format {names[0]!r}, but the others have {names[1]!r}.\nConvert it.")


def _check_classes(graphs: Sequence[BaseData], ids: np.ndarray) -> None:
    for index, graph in zip(ids, graphs):
        if not isinstance(graph, BaseData) or isinstance(graph, Batch):
            way = "Split it with to_data_list()" if isinstance(graph, Batch) else "Convert it to one"
            raise SchemaError(f"item {index} is a {type(graph).__name__}, not a Data or HeteroData.\n{way}.")
        if type(graph) is not type(graphs[0]):
            raise class_error(index, type(graph), type(graphs[0]))
    formats = [roles_of(store).format for store in pyg.stores_of_type(graphs, None)]
    for index, format in zip(ids, formats) if any(formats) else ():
        check_format(index, format, formats[0])


def _survey_store(
    key: StoreKey, graphs: list[BaseData], stores: list[BaseStorage], ids: np.ndarray, exclude: Collection[str]
) -> SeenStore:
    held = pyg.contents(stores)
    store, counts = Store(key, format=roles_of(stores[0]).format), None
    if isinstance(key, str) or not isinstance(graphs[0], HeteroData):
        stated = any("num_nodes" in attributes for attributes in held)
        counter, assigned = pyg.counting_key(held[0]), stated or stores[0].can_infer_num_nodes
        if counter and graphs[0].__cat_dim__(counter, held[0][counter], stores[0]) != 0:
            counter = None
        if "batch" in held[0] and any(sampled.SEEDS in each for each in pyg.contents(pyg.stores(graphs[0]).values())):
            assigned = False  # In a disjoint sample, `batch` says which seed a node belongs to.
        store = store._replace(counted_by=counter, stated=stated and "num_nodes" not in exclude, assigned=assigned)

    ignored = ignored_keys(store, exclude)
    odd = [at for at, attributes in enumerate(held) if attributes.keys() != held[0].keys()]
    labels = _partial_labels(key, graphs, stores, ids, ignored) if odd else {}
    ignored |= labels.keys()
    keys = [name for name in held[0] if name not in ignored]
    for at in odd:
        theirs = [(name,) for name in held[at] if name not in ignored]
        check_keys(key, ids[at], theirs, ids[0], [(name,) for name in keys])
    leaves = [leaf for name in keys for leaf in _leaves(key, (name,), [h[name] for h in held], ids)]
    fields = {path: _survey_field(key, path, values, graphs, stores, ids) for path, values in leaves}

    if store.assigned or store.counted_by:
        found = node_counts(stores, store.counted_by)
        for index, count in zip(ids, found):
            if not hasattr(count, "__index__") or count < 0:
                raise SchemaError(
                    f"graph {index} has {paths.describe(key, ('num_nodes',))} = {count!r}.\n"
                    "Set num_nodes to the number of its nodes."
                )
        counts = np.array([int(count) for count in found], dtype=np.int64)
    for path, values in leaves:
        if fields[path].field.form != OBJECT:
            _survey_targets(fields[path], graphs, stores, values)
    for name, (seen, present) in labels.items():
        absent = lacking(seen, counts, len(held))
        if absent is None:
            raise differ(seen.field.label, seen.witness, "present", np.delete(ids, present)[0], "missing")
        fields[name,] = replace(seen, lengths=absent.lengths.copy())
        fields[name,].lengths[present] = seen.lengths
    return SeenStore(store, ids[0], counts, fields)


def _partial_labels(
    key: StoreKey, graphs: list[BaseData], stores: list[BaseStorage], ids: np.ndarray, ignored: Collection[str]
) -> dict[str, tuple[SeenField, list[int]]]:
    """What may be labels that only some graphs have, as seen in those, with their positions."""
    held, found = pyg.contents(stores), {}
    for name in sorted(quantities.USUAL_LABELS.difference(ignored)):
        at = [i for i, attributes in enumerate(held) if name in attributes]
        values = [held[i][name] for i in at]
        if 0 < len(at) < len(held) and len(set(map(form_of, values))) == 1 and form_of(values[0]) in (CAT, NUMBER):
            owners = [graphs[i] for i in at], [stores[i] for i in at]
            found[name] = _survey_field(key, (name,), values, *owners, ids[at]), at
    return found


def _leaves(store: StoreKey, path: Path, values: list[Any], ids: np.ndarray) -> Iterator[tuple[Path, list[Any]]]:
    """The values that PyG collates one by one, from inside dicts and lists."""
    if len(path) > 32:
        raise SchemaError(f"In graph {ids[0]}, {paths.describe(store, path[:1])} nests over 32 deep.\n{ALIKE}")
    form = form_of(values[0])
    if form not in (CAT, NUMBER) or len(set(map(type, values))) > 1:
        for index, value in zip(ids, values):
            if form_of(value) != form:
                names = [f"a {type(each).__name__}" for each in (value, values[0])]
                raise differ(paths.describe(store, path), index, names[0], ids[0], names[1])
    if form not in ("dict", "list"):
        yield path, values
        return
    below = [[(*path, s) for s in (v if form == "dict" else map(Position, range(len(v))))] for v in values]
    for index, theirs in zip(ids, below):
        check_keys(store, index, theirs, ids[0], below[0])
    for inside in below[0]:
        yield from _leaves(store, inside, [value[inside[-1]] for value in values], ids)


def _survey_field(
    store: StoreKey, path: Path, values: list[Any], graphs: list[BaseData], stores: list[BaseStorage], ids: np.ndarray
) -> SeenField:
    form, label, ones = form_of(values[0]), paths.describe(store, path), np.ones(len(values), dtype=np.int64)
    if form == NUMBER:
        try:
            dtype = torch.tensor(values).dtype
        except (OverflowError, RuntimeError, ValueError) as error:
            index = ids[values.index(max(values, key=abs))]
            raise SchemaError(f"In graph {index}, {label} does not fit 64 bits.\nStore it as a string.") from error
        return SeenField(Field(store, path, NUMBER, dtype), ids[0], ones)
    for index, value in zip(ids, values):
        dense = form == OBJECT or (value.layout is torch.strided and not value.is_nested and not value.is_quantized)
        if not dense or isinstance(value, (SparseTensor, TensorFrame)):
            raise SchemaError(
                f"In graph {index}, {label} is sparse, nested, quantized or a frame, which has no fixed shape.\n"
                "Store it as dense tensors (an adjacency as edge_index and edge_weight), "
                "or leave it out with exclude_keys."
            )
    if form == OBJECT:
        return SeenField(Field(store, path, OBJECT, holds=type(values[0])), ids[0], ones)

    kinds = [(value.shape, value.dtype, value.device) for value in values]
    first = next((at for at, kind in enumerate(kinds) if kind[0] != (0,)), 0)
    dim = graphs[first].__cat_dim__(paths.rule_key(path), values[first], stores[first])
    role = roles_of(stores[first]).keys.get(path[0])
    if (path[0] in sampled.TRIPLETS and sampled.SEEDS in stores[first]) or (role and (role.axis or not role.target)):
        dim = 0

    def field_of(shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Field:
        if dim is None or not shape:
            return Field(store, path, STACK, dtype, (), tuple(shape), device)
        if not isinstance(dim, int) or not -len(shape) <= dim < len(shape):
            raise SchemaError(f"__cat_dim__ returns {dim!r} for {label}, of shape {list(shape)}.\n{ALIKE}")
        at = dim % len(shape)
        return Field(store, path, CAT, dtype, tuple(shape[:at]), tuple(shape[at + 1 :]), device)

    field = field_of(*kinds[first])
    length = {}
    for kind in dict.fromkeys(kinds):
        if field.form == CAT and kind == ((0,), field.dtype, field.device):
            length[kind] = 0
        elif field_of(*kind) == field:
            length[kind] = kind[0][field.dim] if field.form == CAT else 1
        else:
            raise differ(label, ids[kinds.index(kind)], summary(field_of(*kind)), ids[first], summary(field))
    lengths = np.array([length[kind] for kind in kinds], dtype=np.int64)
    return SeenField(field, ids[first], lengths, blank=field.form == CAT and kinds[first][0] == (0,))


def _survey_targets(seen: SeenField, graphs: list[BaseData], stores: list[BaseStorage], values: list[Any]) -> None:
    field = seen.field
    if role := roles_of(stores[0]).keys.get(field.path[0]):
        seen.role, seen.field = role.axis, replace(field, quantity=role.quantity)
        seen.aims, seen.aimed = (field.store,) * bool(role.target), role.target or NODE
        return
    aims = pyg.stock_targets(type(graphs[0]), field.store, paths.rule_key(field.path))
    if field.path == ("batch",):
        aims = ()
    elif field.path[0] in sampled.TRIPLETS and sampled.SEEDS in stores[0]:
        aims = (field.store,)
    if aims is not None:
        seen.aims = aims
        return
    try:
        table = increments(field, graphs, stores, values)
    except (RuntimeError, TypeError, ValueError) as error:
        raise SchemaError(
            f"__inc__ gives no usable step for {field.label} in graphs {seen.witness} onward: {error}\n"
            "Make it return a count, or a tensor of counts that broadcasts across the rows."
        ) from error
    seen.increments = table if table.any() else None


def _spread(seen: SeenStore, at: list[int], count: int) -> SeenStore:
    """Give the graphs that lack a type no rows of it."""

    def widen(values: np.ndarray) -> np.ndarray:
        wide = np.zeros((count, *values.shape[1:]), dtype=np.int64)
        wide[at] = values
        return wide

    fields = {
        path: replace(
            each, lengths=widen(each.lengths), increments=None if each.increments is None else widen(each.increments)
        )
        for path, each in seen.fields.items()
    }
    return replace(seen, counts=None if seen.counts is None else widen(seen.counts), fields=fields)
