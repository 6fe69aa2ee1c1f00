"""Finding what each layer needs, by running the model on a batch whose axes all differ in length."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import Module
from torch.nn.modules.module import register_module_forward_pre_hook
from torch_geometric.data.data import BaseData

from ...schema import pyg
from ...sources.nested.tensors import map_tensors
from ..layers.base import ByCall, Converted, Lengths, Ruled, Tags, Unsupported, is_plain_index
from ..layers.norms import RowNorm
from ..masks import masked_form
from ..rules.dense import GROUPS
from ..rules.operations import LOOPS, Rules
from ..rules.scope import EDGES, NODES, Call, Index, Relation, Rows, Settings, Tag
from ..sandbox import duplicate, repeatable, sandbox, set_mode
from .calling import Forward
from .catalog import Refusal, label, refusal
from .rebind import is_open
from .static import Conversion, Recipe, build


class Findings(NamedTuple):
    recipe: Recipe
    #: The modes in which the model ran: whether it trained.
    modes: list[bool]


class _Probe(Call):
    """A call that notes, for each layer, the axes and tags of its calls and the rules that apply in its own code."""

    def __init__(self, batch: BaseData, settings: Settings, training: bool, lengths: Lengths, used: set[str]) -> None:
        super().__init__(batch, settings, training)
        self.lengths, self.used, self.ruled = lengths, used, True
        self.stack: list[Module] = []
        self.rules: dict[Module | None, set[str]] = defaultdict(set)
        self.rows: dict[Module, list[tuple[Rows, ...]]] = defaultdict(list)
        self.arguments: dict[Module, list[Tags]] = defaultdict(list)
        self.takes_batch = False

    def applied(self, rule: str) -> None:
        self.rules[self.stack[-1] if self.stack else None].add(rule)
        self.used.add(rule)

    def infer(self, name: object, value: Any) -> Tag | None:
        tag = self.tag_of(value)
        if tag is None and name == "edge_type" and is_plain_index(value):
            return Relation()
        return tag if isinstance(tag, (Index, Relation)) else index_of(value, self.lengths)

    def axes(self) -> Lengths:
        """With that of the messages under way, which goes before an edge axis of the same length."""
        tag = self.infer(None, self.targets)
        if self.targets is None or not isinstance(tag, Index) or tag.targets[0].mask != NODES:
            return self.lengths
        if self.lengths.get(len(self.targets), Rows(0, None, EDGES)).mask != EDGES:
            return self.lengths
        return {**self.lengths, len(self.targets): tag.targets[0]._replace(messages=True)}


class _Watched(Ruled):
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        probe, layer = self._scope.lent, self._original
        assert isinstance(probe, _Probe)
        named = self._named(args, kwargs)
        probe.takes_batch |= "_recipe" in vars(self) and any(isinstance(each, BaseData) for each in named.values())
        tags = tuple((name, tag) for name, value in named.items() if (tag := probe.infer(name, value)) is not None)
        probe.arguments[layer].append(tags)
        self._tags = ((tags,), (tags,))
        if isinstance(self, Converted):
            rows = self.locate(layer, probe.axes(), *args, **kwargs)
            probe.rows[layer].append(rows)
            self._calls = ((rows,), (rows,))
        probe.stack.append(layer)
        out = super().forward(*args, **kwargs)
        probe.stack.pop()
        return out

    def locate(self, layer: Module, *args: Any, **kwargs: Any) -> tuple[Rows, ...]:
        try:
            return super().locate(layer, *args, **kwargs)
        except Unsupported as reason:
            raise refusal(self._name, str(reason)) from None


def index_of(value: object, lengths: Lengths) -> Index | None:
    """What an integer tensor points into, told from its largest value: stretched padding reaches each last row."""
    if not (isinstance(value, Tensor) and is_plain_index(value) and value.numel() and value.dim() in (1, 2)):
        return None
    if value.dim() == 2 and value.size(0) != 2:
        return None
    targets = [lengths.get(int(row.max()) + 1) for row in (value if value.dim() == 2 else [value])]
    found = tuple(rows for rows in targets if rows is not None and rows.spare)
    return Index(found) if len(found) == len(targets) else None


def probe(
    model: Module,
    batch: BaseData,
    lengths: Lengths,
    forward: Forward,
    mixins: dict[str, tuple[type, ...]],
    settings: Settings,
    used: set[str],
) -> Findings:
    """Run `model` on the stretched `batch` in both modes. The rules that apply are added to `used` as it goes."""
    held = pyg.attributes(batch).items()
    indices = [(key, name, index_of(value, lengths)) for key, store in held for name, value in store.items()]
    settings = settings._replace(indices=tuple((key, name, index) for key, name, index in indices if index))
    layers = {name: model.get_submodule(name) for name in mixins}
    everything = {
        name: Conversion((_Watched, *own) if own or not name or is_open(type(layers[name])) else ())
        for name, own in mixins.items()
    }
    watched = build(model, Recipe(everything, settings, True, None))
    needed = {layers[name]: name for name, own in mixins.items() if any(_is_needed(mixin) for mixin in own)}

    def catch_detour(layer: Module, _: object) -> None:
        if layer in needed:
            raise Refusal(
                f"{label(needed[layer], layer)} is reached through a closure, a plain list or a compiled module, "
                "where it cannot be replaced.\nCall it as a submodule of the model that forward= is given, and "
                "compile after make_static."
            )

    runs: dict[bool, _Probe] = {}
    for training in (model.training, not model.training):
        with register_module_forward_pre_hook(catch_detour), repeatable(model), sandbox([watched]), masked_form():
            set_mode(watched, training)
            copied = map_tensors(batch, duplicate)
            watched._scope.lent = run = _Probe(copied, settings, training, lengths, used)
            try:
                with Rules(run):
                    forward(watched, copied)
                runs[training] = run
            except Exception as error:
                # `forward` may suit one mode alone, as when only training takes labels.
                if not runs or isinstance(error, Refusal) or _runs(model, forward, batch):
                    raise
    return Findings(_recipe(layers, mixins, settings, runs, forward), list(runs))


def _is_needed(mixin: type) -> bool:
    return issubclass(mixin, Converted) and not mixin.optional


def _runs(model: Module, forward: Forward, batch: BaseData) -> bool:
    try:
        forward(model, map_tensors(batch, duplicate))
    except Exception:
        return False
    return True


def _recipe(
    layers: dict[str, Module],
    mixins: dict[str, tuple[type, ...]],
    settings: Settings,
    runs: dict[bool, _Probe],
    forward: Forward,
) -> Recipe:
    def by_call(table: str, layer: Module) -> ByCall[Any]:
        seen = [getattr(runs.get(mode) or runs[not mode], table)[layer] for mode in (False, True)]
        first, second = (tuple(calls[:1] if len(set(calls)) == 1 else calls) for calls in seen)
        return first, second

    ruled = {layer for run in runs.values() for layer in run.rules}
    rules = {rule for run in runs.values() for each in run.rules.values() for rule in each}
    conversions = {}
    for name, layer in layers.items():
        calls = by_call("rows", layer)
        idle = not any(rows for each in calls for rows in each)
        own = [m for m in mixins[name] if m is not RowNorm and not (idle and getattr(m, "optional", False))]
        tags = by_call("arguments", layer) if layer in ruled else ((), ())
        conversions[name] = Conversion((*[Ruled] * (layer in ruled), *own), calls, tags)
    settings = settings._replace(ruled=bool(rules), essential=bool(rules & {LOOPS, GROUPS}), loose=None in ruled)
    return Recipe(conversions, settings, any(run.takes_batch for run in runs.values()), forward)
