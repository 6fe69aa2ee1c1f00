"""One forward and backward pass of a model, recorded, with nothing left to chance."""

from __future__ import annotations

import sys
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any, Callable, Iterator, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data.data import BaseData

from ...assembly.batch import FixedSizeBatch
from ...schema import pyg
from ...sources.nested.tensors import map_tensors
from ...sources.nested.walk import walk
from ..convert.calling import Forward
from ..convert.catalog import is_static, label
from ..convert.static import original_of, unpadded_of, use_masks
from ..neighbors import UNPADDED
from ..sandbox import duplicate, repeatable, sandbox, set_mode

#: What each random operation gives instead. Dropout of any kind then keeps everything.
_STEADY = {"bernoulli": 1.0, "rand": 0.99, "uniform": 0.99, "randn": 0.5, "normal": 0.5, "exponential": 1.0}


class Visit(NamedTuple):
    """One call of a layer."""

    name: str
    layer: Module
    inputs: list[Tensor]
    outputs: list[Tensor]

    @property
    def label(self) -> str:
        return label(self.name, self.layer)


class Trial(NamedTuple):
    outputs: list[Tensor]
    gradients: dict[str, Tensor]
    buffers: dict[str, Tensor]
    #: In the order in which they ended.
    visits: list[Visit]


class _Steady(TorchDispatchMode):
    """A seed cannot make padded and unpadded runs draw alike, since they draw tensors of different shapes."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.overloadpacket.__name__.replace("_like", "").rstrip("_")
        if name == "native_dropout":
            args = (args[0], 0.0, *args[2:])
        if name.startswith("rrelu_with_noise") and "backward" not in name:
            args[1].copy_(torch.where(args[0] < 0, 0.2, 1.0))  # The slopes, which the backward pass reads.
            return args[0].mul_(args[1]) if func.overloadpacket.__name__.endswith("_") else args[0] * args[1]
        result = func(*args, **(kwargs or {}))
        if name in _STEADY:
            result.fill_(_STEADY[name])
        if name == "rand" and result.dim() == 1:  # Edges are dropped by such a draw, and some must be.
            result[1::3] = 0.01
        return result


@contextmanager
def entered(model: Module, batch: BaseData) -> Iterator[Module]:
    """The model to call on `batch`. On an unpadded one, static models run their originals."""
    with ExitStack() as stack:
        if isinstance(batch, FixedSizeBatch):
            if is_static(model):
                stack.enter_context(use_masks(model, batch))
            yield model
            return
        stack.callback(UNPADDED.reset, UNPADDED.set(True))
        for static in filter(is_static, model.modules()):
            stack.enter_context(use_masks(static, None))
        yield unpadded_of(model)


def call(model: Module, forward: Forward, batch: BaseData) -> object:
    with entered(model, batch) as chosen:
        return forward(chosen, batch)


def run(
    model: Module,
    forward: Forward,
    batch: BaseData,
    training: bool,
    dtype: torch.dtype | None,
    cut: Callable[[list[Tensor]], list[Tensor]] = list,
    record: bool = False,
    seed: int = 0,
) -> Trial:
    """Run in `dtype`, if given. Gradients are those of a random weighting of what `cut` leaves of the outputs."""
    visits: list[Visit] = []
    with repeatable(model, seed), sandbox([model], lambda tensor: duplicate(tensor, dtype)):
        set_mode(model, training)
        batch = map_tensors(batch, lambda tensor: duplicate(tensor, dtype))
        with entered(model, batch) as chosen, _Steady():
            with _recording(model, visits) if record else ExitStack():
                outputs = cut(values_in(forward(chosen, batch)))
            gradients = _gradients(model, outputs)
        return Trial([y.detach() for y in outputs], gradients, dict(model.named_buffers()), visits)


def _gradients(model: Module, outputs: list[Tensor]) -> dict[str, Tensor]:
    xla = sys.modules.get("torch_xla")
    if xla is not None and not xla._XLAC._xla_runtime_is_initialized():
        return {}  # Autograd counts the devices at its first backward pass, and would never serve XLA's.
    random = np.random.default_rng(0)
    weighted = [(y, torch.as_tensor(random.normal(size=y.shape) / 8).to(y)) for y in outputs if y.requires_grad]
    try:
        if weighted:
            torch.autograd.backward([y for y, _ in weighted], [weight for _, weight in weighted])
    except RuntimeError as error:
        # A model that differentiates its own output may free the graph behind it, as most do in evaluation.
        if "a second time" not in str(error):
            raise
        return {}
    learnt = {name: value for name, value in model.named_parameters() if value.requires_grad}
    return {name: torch.zeros_like(value) if value.grad is None else value.grad for name, value in learnt.items()}


@contextmanager
def _recording(model: Module, visits: list[Visit]) -> Iterator[None]:
    names = {
        layer: name
        for prefix, root in model.named_modules()
        if root is model or is_static(root)
        for tree in (root, original_of(root), unpadded_of(root))
        for name, layer in tree.named_modules(prefix=prefix)
    }
    inputs: list[list[Tensor]] = []

    def enter(_: Module, args: tuple[object, ...]) -> None:
        # A batch is left out: it may hold NaN labels, and its real rows agree by construction.
        inputs.append([duplicate(x) for x in values_in([arg for arg in args if not isinstance(arg, BaseData)])])

    def leave(layer: Module, _: object, output: object) -> None:
        before = inputs.pop()
        if layer in names:
            visits.append(Visit(names[layer], layer, before, [duplicate(y) for y in values_in(output)]))

    with register_module_forward_pre_hook(enter), register_module_forward_hook(leave):
        yield


def values_in(output: object) -> list[Tensor]:
    """The tensors, arrays and floats in a model's output, which may be any object."""
    found: list[Tensor] = []
    seen: set[int] = set()

    def visit(value: object, _: object) -> object:
        if isinstance(value, Tensor):
            found.append(value if value.layout == torch.strided else value.to_dense())
        elif isinstance(value, (float, np.floating)) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
            found.append(torch.tensor(np.asarray(value)))
        elif id(value) not in seen:
            seen.add(id(value))
            walk(_inside(value), visit, whole=_is_graph)
        return value

    walk(output, visit, whole=_is_graph)
    return found


def _is_graph(value: object) -> bool:
    return isinstance(value, BaseData)


def _inside(value: object) -> list[object]:
    if isinstance(value, BaseData):  # A padded batch holds its attributes in another order.
        held = pyg.attributes(value)
        return [held[key][name] for key in sorted(held, key=str) for name in sorted(held[key])]
    if callable(value) or isinstance(value, ModuleType):
        return []
    slots = [name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ())]
    return [*getattr(value, "__dict__", {}).values(), *(getattr(value, name, None) for name in slots)]
