"""How the masks of the batch at hand reach the layers of a static model."""

from __future__ import annotations

import threading
from typing import Any, NamedTuple

from torch import Tensor

from ..schema.axes import StoreKey


class Rows(NamedTuple):
    """A dimension of a layer's input, and the mask of the axis that it runs along."""

    dim: int
    store: StoreKey
    mask: str
    #: Whether the last row is padding in every batch.
    spare: bool = True


GRAPH_SLOTS = Rows(0, None, "graphs_mask")


class Call:
    """One call of a static model. `batch` holds the masks, or is `None` if nothing is padded."""

    def __init__(self, batch: Any) -> None:
        self.batch = batch
        #: How often each layer has run.
        self.turns: dict[str, int] = {}

    def mask(self, rows: Rows) -> Tensor:
        try:
            return (self.batch if rows.store is None else self.batch[rows.store])[rows.mask]
        except KeyError:
            of = "" if rows.store is None else f" for {rows.store!r}"
            raise ValueError(f"The batch has no {rows.mask}{of}.\n{NEEDS_MASKS}") from None


class _Thread(threading.local):
    def __init__(self) -> None:
        self.call: Call | None = None


class Scope:
    """The call under way, shared by the layers of one static model."""

    def __init__(self) -> None:
        self.thread = _Thread()
        #: What `use_masks` lends to every thread, since autograd may recompute layers in one of its own.
        self.lent: Call | None = None

    def current(self) -> Call | None:
        return self.thread.call or self.lent


NEEDS_MASKS = "Load it with add_pad_masks=True, or collate it with add_masks_to_batch=True."
