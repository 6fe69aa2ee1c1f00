"""Rules for the tensor operations through which shapes come to depend on the data.

They act on tagged tensors alone, and carry tags from an index to what is made of it. There are four.

- A size that is read from an index, as in `int(batch.max()) + 1`, is the length of the axis that it points into.
- Edges that a mask leaves out, such as self-loops, are moved onto the last node, which is always padding.
- Self-loops that are added between two sets of nodes join no real node to padding.
- The mask of a dense batch selects one row for each node, real or not.
"""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ..masks import spread
from .dense import insist
from .scope import GRAPH_SLOTS, Call, DenseMask, Index, Largest, Relation, Selection, Tag

Operation = Callable[..., Any]
COUNT, FILL, SELECT, LOOPS, DENSE = "count", "fill", "select", "loops", "dense"


class Rules(TorchFunctionMode):
    def __init__(self, call: Call) -> None:
        super().__init__()
        self.call = call

    def __torch_function__(self, func: Operation, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rule = _RULES.get(getattr(func, "__name__", ""))
        if rule is None or not args:
            return func(*args, **(kwargs or {}))
        return rule(self.call, func, *args, **(kwargs or {}))


def _max(call: Call, func: Operation, x: Any, *args: Any, **kwargs: Any) -> Any:
    out, tag = func(x, *args, **kwargs), call.tag_of(x)
    if isinstance(tag, Index) and not args and not kwargs:
        call.tag(out, Largest(max([call.size(rows) for rows in tag.targets]) - 1))
    return out


def _add(call: Call, func: Operation, x: Any, *args: Any, **kwargs: Any) -> Any:
    out, tag = func(x, *args, **kwargs), call.tag_of(x)
    if isinstance(tag, Largest) and args and isinstance(args[0], int) and not kwargs:
        call.tag(out, Largest(tag.value + args[0]))
    return out


def _item(call: Call, func: Operation, x: Tensor) -> Any:
    tag = call.tag_of(x)
    if not isinstance(tag, Largest):
        return func(x)
    call.applied(COUNT)
    return int(tag.value)


def _sized(call: Call, value: Any) -> Any:
    if isinstance(value, (tuple, list)) and any([isinstance(each, Tensor) for each in value]):  # noqa: C419
        return [_sized(call, each) for each in value]
    return _item(call, int, value) if isinstance(call.tag_of(value), Largest) else value


def _factory(call: Call, func: Operation, *args: Any, **kwargs: Any) -> Any:
    """`batch.max() + 1` serves as a size without being made a number first."""
    return func(*[_sized(call, arg) for arg in args], **kwargs)


def _bincount(call: Call, func: Operation, x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    tag = call.tag_of(x)
    if not isinstance(tag, Index):
        return func(x, weights, minlength)
    call.applied(COUNT)
    weights = torch.ones_like(x, dtype=torch.long) if weights is None else weights
    return weights.new_zeros(max(call.size(tag.targets[0]), minlength)).index_add(0, x, weights)


def _compare(call: Call, func: Operation, x: Any, *args: Any, **kwargs: Any) -> Any:
    out, tag = func(x, *args, **kwargs), call.tag_of(x)
    if call.settings.select and isinstance(out, Tensor) and out.dim() == 1 and args:
        ends = isinstance(tag, Index) and isinstance(call.tag_of(args[0]), Index) and GRAPH_SLOTS not in tag.targets
        if ends or isinstance(tag, Relation):
            return call.new_mask(out, Selection())
    return out


def _invert(call: Call, func: Operation, x: Any, **kwargs: Any) -> Any:
    out, tag = func(x, **kwargs), call.tag_of(x)
    return call.new_mask(out, tag) if isinstance(tag, Selection) else out


def _moved(call: Call, index: Tensor, tag: Index, keep: Tensor) -> Tensor:
    """`index`, pointing at the last row wherever `keep` is false."""
    lasts = [call.size(rows) - 1 for rows in tag.targets]
    if len(lasts) == 1:
        return call.tag(index.masked_fill(~keep, lasts[0]), tag)
    return call.tag(torch.stack([index[at].masked_fill(~keep, last) for at, last in enumerate(lasts)]), tag)


def _is_mask(key: object) -> bool:
    return isinstance(key, Tensor) and key.dtype == torch.bool and key.dim() == 1


def _is_all(key: object) -> bool:
    return isinstance(key, slice) and key.start is None and key.stop is None and key.step is None


def _unwrapped(key: Any) -> Any:
    """Torch 2.0 hands over a lone tensor in a tuple."""
    return key[0] if isinstance(key, tuple) and len(key) == 1 and isinstance(key[0], Tensor) else key


def _chooser(call: Call, key: object) -> Tag | None:
    return call.tag_of(key) if isinstance(key, Tensor) and key.dtype == torch.bool else None


def _get(call: Call, func: Operation, x: Any, key: Any) -> Any:
    key = _unwrapped(key)
    tag, chooser = call.tag_of(x), _chooser(call, key)
    if isinstance(chooser, DenseMask):
        call.applied(DENSE)
        if chooser.whole is not None:
            insist(chooser.whole, "A graph has more nodes than max_num_nodes, so its rows cannot be taken back.")
        return x.flatten(0, key.dim() - 1)[chooser.places]
    if isinstance(chooser, Selection):
        call.applied(SELECT)
        index = call.index_of(x)
        return x.clone() if index is None else _moved(call, x, index, key)
    if not isinstance(tag, Index):
        return func(x, key)
    if len(tag.targets) == 1:
        out = func(x, key)
        last = isinstance(key, int) and key == -1 and tag.targets[0] == GRAPH_SLOTS
        return call.tag(out, Largest(call.size(GRAPH_SLOTS) - 1) if last else tag if out.dim() else None)
    rest: Any
    first, rest = (key[0], key[1]) if isinstance(key, tuple) and len(key) == 2 else (key, slice(None))
    if _is_all(first) and _is_mask(rest) and call.settings.select and all([rows.spare for rows in tag.targets]):  # noqa: C419
        call.applied(SELECT)
        return _moved(call, x, tag, call.tag(rest, Selection()))
    out = func(x, key)
    if isinstance(first, int) and out.dim() == 1:
        return call.tag(out, Index((tag.targets[first],)))
    return call.tag(out, tag if _is_all(first) and out.dim() == 2 else None)


def _set(call: Call, func: Operation, x: Any, key: Any, value: Any) -> None:
    key = _unwrapped(key)
    if call.tag_of(x) is not None:
        call.forget(x)
    if isinstance(_chooser(call, key), Selection):
        x.copy_(torch.where(spread(key, x), value, x))
    elif isinstance(key, Tensor) and key.dtype == torch.bool and isinstance(value, (int, float)):
        call.applied(FILL)  # XLA would list the chosen entries on the host.
        x.masked_fill_(spread(key, x), value)
    else:
        func(x, key, value)


def _changed(call: Call, func: Operation, x: Any, *args: Any, **kwargs: Any) -> Any:
    if call.tag_of(x) is not None:
        call.forget(x)
    return func(x, *args, **kwargs)


def _same(call: Call, func: Operation, x: Any, *args: Any, **kwargs: Any) -> Any:
    """An operation that keeps the values, and the rows of an edge index."""
    out, tag = func(x, *args, **kwargs), call.tag_of(x)
    if tag is None or out.is_floating_point() or (out.dtype == torch.bool) != (x.dtype == torch.bool):
        return out
    paired = isinstance(tag, Index) and len(tag.targets) > 1
    return out if paired and out.shape != x.shape else call.tag(out, tag)


def _gathered(call: Call, func: Operation, x: Any, *args: Any, **kwargs: Any) -> Any:
    """An operation that picks or orders the values of a vector."""
    out, tag = func(x, *args, **kwargs), call.tag_of(x)
    if isinstance(tag, Index) and len(tag.targets) == 1:
        call.tag(out if isinstance(out, Tensor) else out[0], tag)
    return out


def _flip(call: Call, func: Operation, x: Any, *args: Any, **kwargs: Any) -> Any:
    out, tag = func(x, *args, **kwargs), call.tag_of(x)
    dims = args[0] if args else kwargs["dims"]
    if isinstance(tag, Index) and (dims if isinstance(dims, int) else dims[0]) in (0, -2):
        call.tag(out, Index(tag.targets[::-1]))
    return out


def _unbind(call: Call, func: Operation, x: Any, dim: int = 0) -> Any:
    out, tag = func(x, dim), call.tag_of(x)
    if isinstance(tag, Index) and len(tag.targets) > 1 and dim == 0:
        for part, rows in zip(out, tag.targets):
            call.tag(part, Index((rows,)))
    return out


def _stack(call: Call, func: Operation, parts: Sequence[Tensor], *args: Any, **kwargs: Any) -> Tensor:
    out = func(parts, *args, **kwargs)
    if len(parts) == 2 and out.dim() == 2 and out.size(0) == 2:
        first, second = call.tag_of(parts[0]), call.tag_of(parts[1])
        if isinstance(first, Index) and isinstance(second, Index):
            call.tag(out, Index((first.targets[0], second.targets[0])))
    return out


def _cat(call: Call, func: Operation, parts: Sequence[Tensor], *args: Any, **kwargs: Any) -> Tensor:
    out, tag = func(parts, *args, **kwargs), call.tag_of(parts[0])
    if not isinstance(tag, Index) or len(tag.targets) != 2 or len(parts) != 2 or out.size(0) != 2:
        return out
    sources, targets = tag.targets
    if sources == targets or call.tag_of(parts[1]) is not None:
        return call.tag(out, tag if call.tag_of(parts[1]) in (None, tag) else None)
    # PyG joins the first nodes of the two sets, as far as the smaller set goes.
    call.applied(LOOPS)
    return _moved(call, out, tag, call.mask(sources)[out[0]] & call.mask(targets)[out[1]])


_NAMES: dict[Callable[..., Any], str] = {
    _max: "max amax",
    _add: "add __add__ __radd__",
    _item: "item __int__ __index__",
    _factory: "zeros ones empty new_zeros new_ones new_empty arange",
    _bincount: "bincount",
    _compare: "eq ne __eq__ __ne__",
    _invert: "__invert__ invert logical_not bitwise_not",
    _get: "__getitem__ getitem",
    _set: "__setitem__ setitem",
    _changed: "add_ sub_ mul_ copy_ __iadd__ __isub__ __imul__",
    _same: "to long int bool contiguous clone detach view reshape flatten",
    _gathered: "index_select sort",
    _flip: "flip",
    _unbind: "unbind",
    _stack: "stack",
    _cat: "cat concat",
}
_RULES = {name: rule for rule, names in _NAMES.items() for name in names.split()}
