"""Making graph objects from columns, many at a time. A graph shares no tensor and no container with the columns."""

from __future__ import annotations

from typing import Any, Iterator, NamedTuple, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data.data import BaseData

from ...planning.plan import NO_IDS
from ...schema import paths, pyg
from ...schema.axes import StoreKey
from ...schema.dtypes import SHARED, item_size
from ...schema.fields import CAT, CPU, GRAPHS, NUMBER, OBJECT, Field
from ...schema.paths import Path
from .columns import Columns, is_plain
from .in_memory import NotViewable
from .narrow import new_column
from .objects import copies, entries
from .widen import ADDRESS, CODE, COUNT, STRIDE, code_of, join_runs

#: From so many graphs on, it is quicker to copy their rows together and split them than to copy each.
_MANY = 24


class _Values(NamedTuple):
    """One attribute of each graph. Where it is `None`, the graph lacks it."""

    store: StoreKey
    path: Path
    values: Sequence[object]


def cut_columns(columns: Columns, ids: np.ndarray, blank: dict[str, object]) -> list[BaseData]:
    rows = columns.rows(ids)
    if len(columns.parts) == 1:
        return _cut_part(columns, 0, rows, blank)
    parts = columns.locate(rows)[0]
    graphs = {part: iter(_cut_part(columns, part, rows[parts == part], blank)) for part in set(parts.tolist())}
    return [next(graphs[part]) for part in parts.tolist()]


def _cut_part(columns: Columns, part: int, rows: np.ndarray, blank: dict[str, object]) -> list[BaseData]:
    schema, local, found = columns.schema, rows - columns.part_rows[part], []
    lows, highs = columns.starts.take(rows, axis=0).T, columns.starts.take(rows + 1, axis=0).T
    for field, column in zip(schema.fields, columns.parts[part]):
        values: Sequence[object]
        if field.form == OBJECT:
            values = entries([column], local)
        elif field.form == NUMBER:
            numbers = column[local].to(field.stored_dtype)
            values = list(numbers.numpy()) if field.dtype == torch.float64 else numbers.tolist()
        else:
            first = local * field.unit if field.axis == GRAPHS else lows[field.axis]
            end = first + field.unit if field.axis == GRAPHS else highs[field.axis]
            values = _pieces(column, field.dim if field.form == CAT else None, first, end, field)
        found.append(_Values(field.store, field.path, values))
    for store in schema.stores:
        # Where no tensor gives the count, PyG would guess it from the largest index.
        counted = store.counted_by in [field.path[0] for _, field in schema.by_store[store.key]]
        if store.nodes is not None and (store.stated or not counted):
            counts = (highs - lows)[store.nodes].tolist()
            found.append(_Values(store.key, ("num_nodes",), counts))
    return _graphs(schema.data_class, blank, [store.key for store in schema.stores], found, len(rows))


class _Column(NamedTuple):
    store: StoreKey
    path: Path
    values: Any
    #: For a tensor, where each graph begins, and along which dimension; `None` if they are stacked.
    cuts: np.ndarray | None = None
    dim: int | None = None


class CollatedCutter:
    """Makes what `InMemoryDataset.get` does. It raises `NotViewable` for what only PyG can take apart."""

    def __init__(self, whole: BaseData, slices: pyg.Slices) -> None:
        self._whole, self._stores, empty = whole, pyg.stores(whole), type(whole)()
        if any(pyg.attributes(empty).values()):
            raise NotViewable
        self._blank = vars(empty)
        self._columns: list[_Column] = []
        for key, held in pyg.attributes(whole).items():
            for name, cuts in (slices if key is None else slices.get(key, {})).items():
                self._columns += self._find(key, (name,), held[name], cuts) if name in held else ()
            if (counts := pyg.stated_node_counts(self._stores[key])) is not None:
                self._columns.append(_Column(key, ("num_nodes",), counts))

    def __call__(self, ids: np.ndarray) -> list[BaseData]:
        found, at = [], ids.tolist()
        for store, path, column, cuts, dim in self._columns:
            if cuts is None:
                values: Sequence[object] = copies([column[index] for index in at])
            else:
                values = _pieces(column, dim, cuts[ids], cuts[ids + 1], column, strided=True)
            found.append(_Values(store, path, values))
        return _graphs(type(self._whole), self._blank, list(self._stores), found, len(at))

    def _find(self, store: StoreKey, path: Path, value: object, cuts: object) -> Iterator[_Column]:
        if type(value) is dict and value and isinstance(cuts, dict):
            for name, inside in value.items():
                yield from self._find(store, (*path, name), inside, cuts[name])
        elif not isinstance(cuts, Tensor) or cuts.dim() != 1:
            raise NotViewable
        elif type(value) is Tensor and value.layout is torch.strided and not value.is_nested:
            dim = self._whole.__cat_dim__(paths.rule_key(path), value, self._stores[store])
            starts = cuts.cpu().numpy().astype(np.int64)
            if (
                not isinstance(dim, (int, type(None)))
                or (np.diff(starts, prepend=0, append=value.size(dim or 0)) < 0).any()
            ):
                raise NotViewable
            yield _Column(store, path, value, starts, dim and dim % value.dim())
        elif type(value) is list and len(path) == 1 and not any(isinstance(each, (BaseData, Tensor)) for each in value):
            yield _Column(store, path, value)
        else:
            raise NotViewable


def _pieces(
    column: Tensor, dim: int | None, lows: np.ndarray, highs: np.ndarray, like: Tensor | Field, strided: bool = False
) -> Sequence[Tensor]:
    """Copies with the dtype and device of `like`. Without `dim`, they are of the single rows `lows`.

    They are contiguous, unless they may be `strided`, as PyG's own pieces of an `edge_index` are.
    """
    dtype, device, cuts = like.dtype, like.device, map(slice, lows.tolist(), highs.tolist())
    quick = is_plain(column) and device == CPU and dtype in SHARED and column.dtype in SHARED
    if not quick or column.is_neg() or column.is_conj():
        views = (column[c.start] if dim is None else column.narrow(dim, c.start, c.stop - c.start) for c in cuts)
        return [view.to(device, dtype, copy=True, memory_format=torch.contiguous_format) for view in views]
    together = (dim == 0 or strided) and len(lows) >= _MANY and column.is_contiguous()
    if together and dim is not None and highs.max() <= column.size(dim):
        return _joined(column, dim, lows, highs - lows, dtype).unsafe_split_with_sizes((highs - lows).tolist(), dim)
    array, wide, before = column.numpy(), SHARED[dtype], (slice(None),) * (dim or 0)
    if dim is not None and len(lows) == 1:
        return [torch.from_numpy(array[(*before, next(cuts))].astype(wide, "C"))]
    if dim is None:
        arrays = [array[cut.start, ...] for cut in cuts]
    else:
        arrays = [array[:, cut] for cut in cuts] if dim == 1 else [array[(*before, cut)] for cut in cuts]
    copied = map(np.ndarray.copy, arrays) if array.dtype == wide else [each.astype(wide, "C") for each in arrays]
    return list(map(torch.from_numpy, copied))


def _joined(column: Tensor, dim: int, lows: np.ndarray, counts: np.ndarray, dtype: torch.dtype) -> Tensor:
    outer, inner, runs = column.shape[:dim], column.shape[dim + 1 :], np.empty((4, len(lows)), dtype=np.int64)
    step, total = inner.numel() * column.element_size(), int(counts.sum())
    runs[ADDRESS], runs[STRIDE] = column.data_ptr() + lows * step, column.size(dim) * step
    runs[COUNT], runs[CODE] = counts * inner.numel(), code_of(column.dtype, dtype, False)
    joined, width = new_column((*outer, total, *inner), dtype), item_size(dtype)
    for lane in range(outer.numel()):
        join_runs(runs, lane, width, joined.data_ptr() + lane * total * inner.numel() * width, NO_IDS)
    return joined


def _graphs(
    cls: type, blank: dict[str, object], stores: list[StoreKey], found: list[_Values], count: int
) -> list[BaseData]:
    flat = count > 1 and found and len(stores) == 1
    if flat and all(len(path) == 1 and _is_full(values) for _, path, values in found):
        names, rows = [each.path[0] for each in found], zip(*(each.values for each in found))
        return [pyg.new_graph(cls, blank, {None: dict(zip(names, row))}) for row in rows]
    graphs: list[pyg.Attributes] = [{key: {} for key in stores} for _ in range(count)]
    for store, path, values in found:
        for attributes, value in zip(graphs, values):
            if value is not None:
                paths.put(attributes[store], path, value)
    return [pyg.new_graph(cls, blank, attributes) for attributes in graphs]


def _is_full(values: Sequence[object]) -> bool:
    return isinstance(values, tuple) or type(None) not in map(type, values)  # A tuple is of split tensors.
