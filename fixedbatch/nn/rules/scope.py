"""How the masks of the batch at hand, and what is known of its indices, reach the layers of a static model."""

from __future__ import annotations

import threading
from typing import Any, Callable, Mapping, NamedTuple, Union

import torch
from torch import Tensor
from torch.utils._mode_utils import no_dispatch
from torch_geometric.data.data import BaseData

from ...schema.axes import StoreKey
from ..masks import is_compiling

#: A padded batch, or a dict of its masks.
Masks = Union[BaseData, Mapping[Any, Any]]

NEEDS_MASKS = "Load it with add_pad_masks=True, or collate it with add_masks_to_batch=True."
NODES, EDGES = "nodes_mask", "edges_mask"
#: Whether a function mode misses `x[0]` and `x[mask]`. A row is then known by its memory, and a mask by its class.
_HIDES_INDEXING = torch.__version__ < "2.2"


class _Visible(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]


class Rows(NamedTuple):
    """A dimension of a layer's input, and the mask of the axis that it runs along."""

    dim: int
    store: StoreKey
    mask: str
    #: Whether the last row is padding in every batch.
    spare: bool = True
    #: Whether the rows are the messages under way to that axis, which are real where their targets are.
    messages: bool = False


GRAPH_SLOTS = Rows(0, None, "graphs_mask")


class Index(NamedTuple):
    """The tag of a tensor whose values point into an axis, or of an edge index with its two."""

    targets: tuple[Rows, ...]


class Largest(NamedTuple):
    """The tag of a scalar that is taken for a size: the most that an index can hold, plus what was added."""

    value: int


class Selection(NamedTuple):
    """The tag of a mask that chooses edges."""

    #: Never read. Torch's compiler cannot make a tuple without fields.
    edges: bool = True


class Relation(NamedTuple):
    """The tag of the edges' types, whose comparison with a number is a `Selection`."""

    edges: bool = True


class Unpacked(NamedTuple):
    """The tag of one row of an edge index between two node types, where it is not known which."""

    edges: bool = True


class DenseMask(NamedTuple):
    """The tag of the mask of a dense batch."""

    #: Where each row lies in the flattened dense batch.
    places: Tensor
    #: Whether all real rows found a place, where a stated length may have cut some off.
    whole: Tensor | None = None


Tag = Union[Index, Largest, Selection, Relation, Unpacked, DenseMask]

#: The length of a dense batch: a bound that holds for all batches, that of the longest real group, or somewhat more.
BOUND, LONGEST, BEYOND = "bound", "longest", "beyond"


class Settings(NamedTuple):
    """Which rules a static model applies, and what they know beforehand."""

    #: Whether edges that a mask leaves out are moved to the padding, rather than removed.
    select: bool = True
    length: str = BOUND
    #: Whether any layer needs the rules for static shapes, and whether any needs them to be exact.
    ruled: bool = True
    essential: bool = True
    #: Whether they apply in code outside any layer, such as `forward=` or a method that it calls.
    loose: bool = False
    #: The batch's own indices, by store and name.
    indices: tuple[tuple[StoreKey, str, Index], ...] = ()
    #: Each node axis with the most rows of one graph, and each edge axis with the most at one node, where known.
    bounds: tuple[tuple[Rows, int | None], ...] = ()


class Call:
    """One call of a static model. `batch` holds the masks, or is `None` if nothing is padded."""

    def __init__(self, batch: Masks | None, settings: Settings, training: bool) -> None:
        self.batch, self.settings, self.training = batch, settings, training
        #: How often each layer has run.
        self.turns: dict[str, int] = {}
        #: Whether a layer further out has switched the rules on.
        self.ruled = False
        #: The targets of the messages under way.
        self.targets: Tensor | None = None
        #: Which columns of the latest dense batch the unpadded one would have had.
        self.columns: Tensor | None = None
        #: Masks that a layer leaves for the function or method that it is about to call.
        self.pending: list[Tensor] = []
        #: What layers derive from the masks alone, for the next to use.
        self.tallies: dict[object, Any] = {}
        self.tags: list[tuple[Tensor, Tag]] = []
        if batch is not None and settings.ruled:
            for store, name, index in settings.indices:
                held = batch if store is None else batch.get(store, {}) if isinstance(batch, dict) else batch[store]
                if name in held:
                    self.tags.append((held[name], index))
        #: The batch's own indices, for which its bounds are certain.
        self.own = [tensor for tensor, _ in self.tags]

    def mask(self, rows: Rows) -> Tensor:
        assert self.batch is not None
        try:
            mask = (self.batch if rows.store is None else self.batch[rows.store])[rows.mask]
        except KeyError:
            of = "" if rows.store is None else f" for {rows.store!r}"
            raise ValueError(f"The batch has no {rows.mask}{of}.\n{NEEDS_MASKS}") from None
        return mask[self.targets] if rows.messages else mask

    def any_mask(self) -> Tensor:
        """One of the masks, to tell their device and whether they are traced."""
        found: Any = self.batch
        while not isinstance(found, Tensor):
            found = next(iter(found.values())) if isinstance(found, dict) else found[GRAPH_SLOTS.mask]
        return found

    def size(self, rows: Rows) -> int:
        return self.mask(rows).size(0)

    def nodes_of_length(self, length: int) -> Rows | None:
        """The node axis that has this many rows, if just one has."""
        found = [rows for rows, _ in self.settings.bounds if rows.mask == NODES and self.size(rows) == length]
        return found[0] if len(found) == 1 else None

    def tag(self, tensor: Tensor, tag: Tag | None) -> Tensor:
        if tag is not None:
            self.tags.append((tensor, tag))
        return tensor

    def new_mask(self, mask: Tensor, tag: Selection | DenseMask) -> Tensor:
        if _HIDES_INDEXING and type(mask) is Tensor:
            with no_dispatch():
                mask = mask.as_subclass(_Visible)
        return self.tag(mask, tag)

    def tag_of(self, value: object) -> Tag | None:
        if isinstance(value, Tensor) and not value.is_floating_point():
            for tensor, tag in reversed(self.tags):
                if tensor is value:
                    return tag
            if (_HIDES_INDEXING or is_compiling()) and value.dim() == 1:
                return self._tag_of_row(value)
        return None

    def _tag_of_row(self, row: Tensor) -> Index | Unpacked | None:
        """A compiler unpacks `row, col = edge_index` behind the back of a function mode, and tells no offsets."""
        for tensor, tag in self.tags:
            if isinstance(tag, Index) and tensor.shape == (2, row.size(0)) and tensor.dtype == row.dtype:
                base = row._base
                if base is None or not (base is tensor or (base is tensor._base and base.numel() == tensor.numel())):
                    continue
                if tag.targets[0] == tag.targets[1]:
                    return Index(tag.targets[:1])
                if is_compiling():
                    return Unpacked()
                return Index((tag.targets[row.storage_offset() != tensor.storage_offset()],))
        return None

    def index_of(self, value: object) -> Index | None:
        """The tag of an index that a rule must not overlook."""
        tag = self.tag_of(value)
        if isinstance(tag, Unpacked):
            raise RuntimeError(
                "Under torch.compile, the rows of an edge index between two node types cannot be told apart once "
                "unpacked.\nWrite row, col = edge_index[0], edge_index[1]."
            )
        return tag if isinstance(tag, Index) else None

    def forget(self, value: Tensor) -> None:
        self.tags = [(tensor, tag) for tensor, tag in self.tags if tensor is not value]

    def applied(self, rule: str) -> None:
        """Called by a rule that changed an operation. The probe listens."""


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

    def padded(self, who: str) -> Call:
        """The call under way, which `who` cannot do without."""
        call = self.current()
        if call is None or call.batch is None:
            raise RuntimeError(
                f"{who} ran outside a call of its static model, so it has no masks.\n"
                "Put other methods, and a backward pass that recomputes, inside `with use_masks(static, batch):`."
            )
        return call

    def bind(self, name: str, form: Callable[..., Any]) -> Callable[..., Any]:
        """`form`, which takes the call under way ahead of the arguments of the function `name`, as that function."""

        def bound(*args: Any, **kwargs: Any) -> Any:
            return form(self.padded(name), *args, **kwargs)

        return bound
