"""`prepare`."""

from __future__ import annotations

import inspect
from functools import partial
from typing import Any

import torch
from torch.nn import Module
from torch_geometric.data.data import BaseData

from ..nn.convert.calling import Forward, default_forward
from ..nn.convert.catalog import Keep, Refusal, conversions
from ..nn.convert.static import original_of
from ..sizing import checked_shapes
from ..sources.seeding import seeded
from .loaders import port
from .model import Dispatcher, Prepared, prepared
from .program import Compiler, Settings
from .shapes import Shapes


def prepare(
    model: Module,
    *loaders: Any,
    compile: Compiler | bool | None = None,
    forward: Forward | None = None,
    max_shapes: int = 1,
    keep: Keep = (),
    check: bool = True,
) -> tuple[Any, ...]:
    """Port a PyG script to one fixed shape: `model, *loaders = prepare(model, *loaders)`. It never sees padding.

    Each loader comes back yielding ordinary batches: the same ones, or if it shuffles, ones that are balanced to fit
    a tight budget. The model comes back taking what it took. It pads its arguments, runs its static form, and returns
    the real rows. It shares its parameters, attributes and `state_dict` with `model`.

    Args:
        model: The model, before it is compiled or wrapped for DDP.
        loaders: All that the model is trained and evaluated on: PyG's loaders and samplers, or this library's.
        compile: `True` for `torch.compile` with static shapes, or a function that compiles a module. The model is
            compiled once for training and once for evaluation.
        forward: `forward(model, batch)` calls the model as the script does, so that it is checked here. Without
            it, a model whose arguments cannot be guessed is checked at its first call.
        max_shapes: Up to this many shapes for each mode, so that a few large graphs do not swell every batch.
        keep: As in `make_static`.
        check: As in `make_static`.

    Raises:
        ValueError: Padding would change what the model computes. It names the layer.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from torch_geometric.nn import GCN
        >>> from fixedbatch import DataLoader, prepare
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> model, loader = prepare(GCN(3, 8, 2), DataLoader(graphs, batch_size=32, shuffle=True))
        >>> [len(model(data.x, data.edge_index)) == data.num_nodes for data in loader]
        [True, True, True, True]
    """
    model, shapes, max_shapes = _original(model), Shapes(), checked_shapes(max_shapes)
    if not loaders:
        raise TypeError("prepare needs the loaders, for their budget.\nWrite model, loader = prepare(model, loader).")
    if not (compile is None or isinstance(compile, bool) or callable(compile)):
        raise TypeError(f"compile must be True or a function such as torch.compile, but is {compile!r}.")
    compiler = partial(torch.compile, dynamic=False) if compile is True else compile or None
    conversions(model, keep)
    ported = [port(loader, shapes, max_shapes) for loader in loaders]
    dispatcher = Dispatcher(model, shapes, Settings(compiler, keep, check))
    with seeded(0):
        example = ported[0].example()
    shapes.note(example, 0)
    _try_out(dispatcher, example, forward)
    return (prepared(dispatcher), *(each.loader for each in ported))


def _original(model: object) -> Module:
    if not isinstance(model, Module):
        raise TypeError(f"prepare takes the model first, but got a {type(model).__name__}.\nPass a torch.nn.Module.")
    wrappers = (torch.nn.parallel.DistributedDataParallel, torch.nn.DataParallel)
    if isinstance(model, wrappers):
        raise TypeError(f"The model is inside a {type(model).__name__}.\nPrepare it first, and then wrap it.")
    if hasattr(model, "_orig_mod") or getattr(model, "_compiled_call_impl", None):
        raise TypeError("The model is compiled already.\nPass the plain model, with compile=True.")
    if isinstance(model, torch.jit.ScriptModule):
        raise TypeError("The model is TorchScript, which cannot be converted.\nPass the plain model.")
    return model._dispatcher.model if isinstance(model, Prepared) else original_of(model)


def _try_out(dispatcher: Dispatcher, example: BaseData, forward: Forward | None) -> None:
    """Check the model now, if it is plain how the script will call it."""
    model = dispatcher.model
    parameters = inspect.signature(model.forward).parameters.values()
    if forward is None and any(
        each.default is not each.empty or each.kind is each.VAR_POSITIONAL for each in parameters
    ):
        return
    device = next((each.device for each in model.parameters()), "cpu")
    stand_in = prepared(dispatcher)

    def stop(*args: Any, **kwargs: Any) -> None:
        dispatcher.try_out(*args, **kwargs)
        raise _Called

    stand_in.forward = stop
    try:
        (forward or default_forward(model, example))(stand_in, example.to(device))
    except _Called:
        return
    except Exception as error:
        if forward is not None or isinstance(error, Refusal):
            raise


class _Called(Exception):
    """Ends `forward` at its call of the model."""
