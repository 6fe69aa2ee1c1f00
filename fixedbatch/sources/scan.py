"""One pass over a dataset, in bounded memory."""

from __future__ import annotations

import copy
import itertools
from typing import Any, Collection, Iterable, Iterator, Sequence

from torch.utils.data import IterableDataset
from torch_geometric.data.data import BaseData
from tqdm.auto import tqdm

from ..schema import pyg
from ..schema.merge import merge
from ..schema.survey import Survey, survey
from .formats.convert import adopt
from .nested.tensors import bytes_of

_CHUNK_GRAPHS, CHUNK_BYTES = 2048, 64 << 20


def is_indexed(dataset: Any) -> bool:
    return not isinstance(dataset, IterableDataset) and hasattr(dataset, "__getitem__")


def graphs_of(dataset: Any) -> Iterator[Any]:
    if is_indexed(dataset):
        return map(dataset.__getitem__, range(len(dataset)))
    # A generator may yield one object again and again, and graphs are read in chunks.
    return (copy.copy(item) if isinstance(item, BaseData) else item for item in dataset)


def fetch(dataset: Any, ids: Sequence[Any]) -> list[Any]:
    if getattr(type(dataset), "__getitems__", None):
        return list(dataset.__getitems__(ids))
    return list(map(dataset.__getitem__, ids))


def length_of(dataset: Any) -> int | None:
    try:
        return len(dataset)
    except (NotImplementedError, TypeError, ValueError):  # Samplers and streams say "unknown" with each of these.
        return None


def progress(graphs: Iterable[Any] | None, total: int | None, what: str, show: bool | None) -> Any:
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
        parts.append(survey(adopt(chunk), ids, exclude))
        merge([parts[0], parts[-1]])  # Fail at the first graph that differs, not after the whole pass.
        if len(pyg.stores(parts[-1].example)) <= types:
            parts[-1].example = None
        else:
            types = len(pyg.stores(parts[-1].example))
    return merge(parts) if parts else None
