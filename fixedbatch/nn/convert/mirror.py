"""A second view of a model, in which some layers have other methods and all state is the original's."""

from __future__ import annotations

from types import MethodType
from typing import Any, Callable, Mapping, NamedTuple

from torch.nn import Module, ModuleList, Sequential

from .rebind import is_open

#: What torch keeps in every module, and reads from its `__dict__`: the tables of parameters, buffers and hooks.
_TABLES = vars(Module()).keys() - {"training"}
_PLAIN = (bool, int, float, str, tuple, type(None))


class Change(NamedTuple):
    """Classes to mix in ahead of a layer's own, and the attributes that they need."""

    mixins: tuple[type, ...] = ()
    attributes: Mapping[str, Any] = {}
    #: Other functions for those that the layer's classes hold, by class and name; under `None`, for its own.
    functions: Mapping[type | None, Mapping[str, Callable[..., Any]]] = {}


def mirror(model: Module, changes: Mapping[Module, Change], stand_ins: Mapping[Module, Module] | None = None) -> Any:
    """`model` with new objects for the changed layers and the modules above them. The rest is shared."""
    views: dict[Module | None, Module | None] = {None: None}
    views.update(stand_ins or {})  # type: ignore[arg-type]

    def visit(module: Any) -> Any:
        if module not in views:
            views[module] = module
            children = {name: visit(child) for name, child in module._modules.items()}
            if module in changes or any(children[name] is not child for name, child in module._modules.items()):
                views[module] = _view(module, children, changes.get(module, Change()))
        return views[module]

    return visit(model)


def _view(module: Module, children: dict[str, Any], change: Change) -> Module:
    cls, own = type(module), change.functions.get(None, {})
    # A default that the class holds may be set on the instance later.
    users = [base for base in cls.__mro__ if is_open(base) and not base.__module__.startswith("torch_geometric.")]
    defaults = [name for base in users for name in vars(base) if _is_default(cls, name)]
    members = {name: _shared(name, _Default) for name in defaults}
    if isinstance(module, (ModuleList, Sequential)):
        members["__getitem__"] = _item
    members.update(change.functions.get(cls, {}), extra_repr=lambda view: view._original.extra_repr())
    for name, value in vars(module).items():
        if isinstance(value, MethodType) and value.__self__ is module:
            members[name] = own.get(name, value.__func__)  # PyG's Sequential keeps its forward on the instance.
        elif name in own:
            members[name] = staticmethod(own[name])
        elif name not in _TABLES and name != "_compiled_call_impl":
            members[name] = _shared(name)
    # Each lies just ahead of its base in the order of lookup, so `super()` finds it too.
    shadows = [_subclass((base,), change.functions[base]) for base in cls.__mro__[1:] if base in change.functions]
    view: Module = object.__new__(_subclass((*change.mixins, _subclass((cls, *shadows), members)), {}, cls.__name__))
    vars(view).update({name: value for name, value in vars(module).items() if name in _TABLES})
    vars(view).update(change.attributes, _modules=type(module._modules)(children), _original=module)
    return view


class Sharing:
    """Lets the views in a mirror see the attributes that their originals gain later."""

    def __init__(self, model: Module) -> None:
        self._views = [view for view in model.modules() if type(view).__module__ == __name__]
        self._tables = [vars(vars(view)["_original"]) for view in self._views]
        self._lengths: list[int] = []

    def update(self) -> None:
        if (lengths := list(map(len, self._tables))) == self._lengths:
            return
        self._lengths = lengths
        for view, table in zip(self._views, self._tables):
            for name in table.keys() - _TABLES - {"_compiled_call_impl"}:
                if not hasattr(type(view), name):
                    setattr(type(view), name, _shared(name))
                    vars(view).pop(name, None)


def _item(view: Any, at: int | slice) -> Module:
    """Torch would make a slice an instance of the view's class, which is nothing without an original."""
    chosen = list(view._modules.values())[at]
    if not isinstance(chosen, list):
        return chosen
    return ModuleList(chosen) if isinstance(view, ModuleList) else Sequential(*chosen)


class _Default(property):
    """Read from the class, it is the value that the original's class holds."""

    def __get__(self, view: Any, cls: Any = None) -> Any:
        if view is not None:
            return super().__get__(view, cls)
        found = (vars(base).get(self.__doc__, self) for base in cls.__mro__)
        return next(value for value in found if not isinstance(value, property))


def _is_default(cls: type, name: str) -> bool:
    value = next(vars(base)[name] for base in cls.__mro__ if name in vars(base))
    return isinstance(value, _PLAIN) and not name.startswith("__") and not name.isupper()


def _subclass(bases: tuple[type, ...], members: Mapping[str, Any], name: str | None = None) -> type:
    # Not the original's module name: tracers take a class of torch's for one that they need not look into.
    return type(name or bases[0].__name__, bases, {**members, "__module__": __name__})


def _shared(name: str, kind: type[property] = property) -> Any:
    """An attribute, such as `training`, that is read from and written to the original."""
    shared = kind(
        lambda view: getattr(view._original, name),
        lambda view, new: setattr(view._original, name, new),
        lambda view: delattr(view._original, name),
    )
    shared.__doc__ = name
    return shared
