"""Other libraries' loaders, each given the graphs in its own format beforehand."""

from __future__ import annotations

import random
from typing import Any, Iterator

import numpy as np
from torch_geometric.data import Data

from fixedbatch import FixedSizeOptions


class JraphLoader:
    """`jraph.dynamically_batch` over shuffled NumPy graphs."""

    def __init__(self, graphs: list[Data], options: FixedSizeOptions) -> None:
        import jraph

        self.batch = jraph.dynamically_batch
        self.budget = options.num_nodes, options.num_edges, options.num_graphs
        self.graphs = [
            jraph.GraphsTuple(
                nodes=data.x.numpy(),
                edges=None if data.edge_attr is None else data.edge_attr.numpy(),
                senders=data.edge_index[0].numpy(),
                receivers=data.edge_index[1].numpy(),
                globals=data.y.numpy(),
                n_node=np.array([data.num_nodes]),
                n_edge=np.array([data.num_edges]),
            )
            for data in graphs
        ]

    def __iter__(self) -> Iterator[Any]:
        return self.batch(iter(random.sample(self.graphs, len(self.graphs))), *self.budget)
