"""A second view of a model, in which some layers have another `forward` and all state is the original's."""

from __future__ import annotations

from types import MethodType
from typing import Any, Mapping, NamedTuple

from torch.nn import Module


class Change(NamedTuple):
    """Classes to mix in ahead of a layer's own, and the attributes that they need."""

    mixins: tuple[type, ...] = ()
    attributes: Mapping[str, Any] = {}


def mirror(model: Module, changes: Mapping[Module, Change]) -> Any:
    """`model` with new objects for the changed layers and the modules above them. The rest is shared."""
    views: dict[Module | None, Module | None] = {None: None}

    def visit(module: Any) -> Any:
        if module not in views:
            views[module] = module
            children = {name: visit(child) for name, child in module._modules.items()}
            if module in changes or any(children[name] is not child for name, child in module._modules.items()):
                views[module] = _view(module, children, changes.get(module, Change()))
        return views[module]

    return visit(model)


def _view(module: Module, children: dict[str, Any], change: Change) -> Module:
    cls = type(module)
    # Not the original's module name: tracers take a class of torch's for one that they need not look into.
    members: dict[str, Any] = {"__module__": __name__}
    state = {}
    for name, value in vars(module).items():
        if isinstance(value, MethodType) and value.__self__ is module:
            members[name] = value.__func__  # PyG's Sequential keeps its forward on the instance.
        elif not name.startswith("_"):
            members[name] = _shared(name)
        elif name != "_compiled_call_impl":
            state[name] = value  # The tables of parameters, buffers and hooks are the original's own objects.
    base = type(cls.__name__, (cls,), members)
    view: Module = object.__new__(type(cls.__name__, (*change.mixins, base), {"__module__": __name__}))
    vars(view).update(state, **change.attributes, _modules=type(module._modules)(children), _original=module)
    return view


def _shared(name: str) -> property:
    """An attribute, such as `training`, that is read from and written to the original."""
    return property(lambda view: getattr(view._original, name), lambda view, new: setattr(view._original, name, new))
