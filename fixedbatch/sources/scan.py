"""One pass over a dataset, in bounded memory."""

from __future__ import annotations

import itertools
from typing import Any, Collection, Iterable, Iterator, Sequence

from torch.utils.data import IterableDataset, Subset
from torch_geometric.data import OnDiskDataset
from tqdm.auto import tqdm

from ..schema import pyg
from ..schema.merge import merge
from ..schema.survey import Survey, survey
from .formats import adopt
from .nested.tensors import bytes_of
from .snapshots import snapshots

_CHUNK_GRAPHS, CHUNK_BYTES = 2048, 64 << 20


def is_indexed(dataset: object) -> bool:
    return not isinstance(dataset, IterableDataset) and hasattr(dataset, "__getitem__")


def graphs_of(dataset: Any) -> Iterator[Any]:
    if is_indexed(dataset):
        return map(dataset.__getitem__, range(len(dataset)))
    return snapshots(dataset)


def fetch(dataset: Any, ids: Sequence[Any]) -> list[Any]:
    """`dataset[i]` for each of `ids`, all at once where the dataset offers that."""
    if type(dataset) is Subset:
        return fetch(dataset.dataset, [dataset.indices[at] for at in ids])
    if not getattr(type(dataset), "__getitems__", None):
        return list(map(dataset.__getitem__, ids))
    if isinstance(dataset, OnDiskDataset) and type(dataset).__getitems__ is OnDiskDataset.__getitems__:
        ids = list(map(dataset.indices().__getitem__, ids))  # PyG's own method overlooks a selection.
    return list(dataset.__getitems__(ids))


def length_of(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except (NotImplementedError, TypeError, ValueError):  # Samplers and streams say "unknown" with each of these.
        return None


def progress(graphs: Iterable[Any] | None, total: int | None, what: str, show: bool | None) -> tqdm:
    """Show a progress bar: always, never, or with `show=None` once the pass has taken two seconds."""
    return tqdm(graphs, desc=what, total=total, unit=" graphs", disable=show is False, delay=0 if show else 2)


def in_chunks(graphs: Iterable[Any]) -> Iterator[tuple[list[Any], range]]:
    """Lists of graphs with their positions: long ones for speed, but short ones where graphs are large."""
    stream, done, count = iter(graphs), 0, 4
    while chunk := list(itertools.islice(stream, count)):
        yield chunk, range(done, done + len(chunk))
        done += len(chunk)
        typical = max(map(bytes_of, chunk[:8]))
        count = max(1, min(_CHUNK_GRAPHS, 4 * count, CHUNK_BYTES // (typical + 1)))


def scan(
    graphs: Iterable[Any], total: int | None, exclude: Collection[str], progress_bar: bool | None = None
) -> Survey | None:
    """Survey every graph, if there is any."""
    parts: list[Survey] = []
    types = 0
    for chunk, ids in in_chunks(progress(graphs, total, "Scanning", progress_bar)):
        parts.append(survey(adopt(chunk, ids), ids, exclude))
        merge([parts[0], parts[-1]])  # Fail at the first graph that differs, not after the whole pass.
        if len(pyg.stores(parts[-1].example)) <= types:
            parts[-1].example = None
        else:
            types = len(pyg.stores(parts[-1].example))
    return merge(parts) if parts else None
