"""Making batches ahead of their use, which is what PopTorch's asynchronous modes ask for."""

from __future__ import annotations

from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Iterator


def prefetch_depth(kwargs: dict[str, Any]) -> int:
    """Take `mode` and `async_options` out of a loader's arguments, and say how many steps to make ahead."""
    mode, settings = kwargs.pop("mode", None), kwargs.pop("async_options", None)
    name = "Async" if mode is None and settings else "Sync" if mode is None else getattr(mode, "name", mode)
    if name not in ("Sync", "Async", "AsyncRebatched"):
        raise ValueError(f"mode={mode!r} is no DataLoaderMode.\nChoose Sync, Async or AsyncRebatched.")
    return 0 if name == "Sync" else max(1, (settings or {}).get("buffer_size", 2))


def use_worker(kwargs: dict[str, Any], depth: int) -> None:
    """Prefetch in a process. User code must not run in a thread, where it would share the model's random state."""
    if depth and not kwargs.get("num_workers"):
        kwargs.update(num_workers=1, prefetch_factor=depth)


def ahead(items: Iterator[Any], depth: int) -> Iterator[Any]:
    """The same items, made in a thread up to `depth` before they are asked for."""
    with ThreadPoolExecutor(1, "fixedbatch") as pool:
        coming = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := coming.popleft().result()) is not None:
            coming.append(pool.submit(next, items, None))
            yield item
