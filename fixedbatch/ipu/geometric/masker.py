"""The interface of `poptorch_geometric.masker`, for layers that mask padding themselves."""

from __future__ import annotations

import abc
from typing import Callable, Optional, Tuple, Union

from torch import Tensor

Entries = Union[Tensor, Tuple[Tensor, ...]]
Mask = Optional[Tensor]
Layer = Callable[..., Tensor]
DecoratedLayer = Layer


class Masker(abc.ABC):
    """Takes the padding out of values for nodes, edges or graphs, in a way that a subclass decides."""

    @abc.abstractmethod
    def node_masker(self, node_entries: Entries, mask: Mask = None) -> Entries: ...

    @abc.abstractmethod
    def edge_masker(self, edge_entries: Entries, mask: Mask = None) -> Entries: ...

    @abc.abstractmethod
    def graph_masker(self, graph_entries: Entries, mask: Mask = None) -> Entries: ...


class NoMasker(Masker):
    """Leaves everything in."""

    def node_masker(self, node_entries: Entries, mask: Mask = None) -> Entries:
        return node_entries

    def edge_masker(self, edge_entries: Entries, mask: Mask = None) -> Entries:
        return edge_entries

    def graph_masker(self, graph_entries: Entries, mask: Mask = None) -> Entries:
        return graph_entries


class LayerMasker:
    """Wraps a layer so that its arguments pass through a masker first. The wrapper takes `mask=`."""

    def __init__(self, masker: Masker) -> None:
        self.masker = masker

    def node_masker(self, layer: Layer) -> Layer:
        return _after(self.masker.node_masker, layer)

    def edge_masker(self, layer: Layer) -> Layer:
        return _after(self.masker.edge_masker, layer)

    def graph_masker(self, layer: Layer) -> Layer:
        return _after(self.masker.graph_masker, layer)


PreLayerMasker = LayerMasker


def _after(masker: Callable[..., Entries], layer: Layer) -> Layer:
    return lambda *args, mask=None: layer(*masker(args, mask=mask))
