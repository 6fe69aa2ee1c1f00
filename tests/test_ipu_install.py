"""Programs that import `poptorch` and `poptorch_geometric`, and the loaders with Graphcore's defaults."""

import os
import subprocess
import sys
import warnings

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.loader import ClusterData
from torch_geometric.sampler import BaseSampler, SamplerOutput

import fixedbatch
from fixedbatch import FixedSizeOptions, FixedSizeStrategy, OverSizeWarning, ipu
from fixedbatch.ipu import emulator
from fixedbatch.ipu.geometric.modules import MODULES
from tests.graphs import random_graphs, typed_graphs
from tests.test_examples import ROOT

PROGRAM = """
import sys

import poptorch
import poptorch.optim
import torch
from poptorch.enums import OutputMode
from poptorch.options import Stage
from poptorch_geometric import FixedSizeOptions
from poptorch_geometric.dataloader import FixedSizeDataLoader
from poptorch_geometric.ops.knn import knn
from torch_geometric.data import Data

from neighbour import Mean


class Graphs(torch.utils.data.Dataset):
    def __len__(self):
        return 9

    def __getitem__(self, at):
        return Data(x=torch.ones(1 + at % 2, 1), y=torch.tensor([5.0]))


if __name__ == "__main__":
    options = poptorch.Options().deviceIterations(2).outputMode(OutputMode.All)
    loader = FixedSizeDataLoader(Graphs(), 3, options=options, num_workers=1, multiprocessing_context="spawn")
    trainer = poptorch.trainingModel(Mean(), options, None)
    print(sys.argv[1:], [trainer(step).tolist() for step in loader])
"""
NEIGHBOUR = """
import torch

class Mean(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.value = torch.nn.Parameter(torch.tensor(5.0))

    def forward(self, batch):
        return torch.nn.functional.mse_loss(self.value.expand(2), batch.y[:-1])
"""


class Stretches(ClusterData):
    """Clusters of consecutive nodes, so that METIS is not needed."""

    def _metis(self, edge_index, num_nodes):
        return torch.arange(num_nodes) * self.num_parts // num_nodes


class OneHop(BaseSampler):
    """Each seed of a ring with the node before it, so that pyg-lib is not needed."""

    def __init__(self, data):
        self.count = data.num_nodes

    def sample_from_edges(self, index, neg_sampling=None):
        raise NotImplementedError

    def sample_from_nodes(self, index, **kwargs):
        seeds, before = torch.arange(len(index.node)), (index.node - 1) % self.count
        nodes = torch.cat([index.node, before])
        return SamplerOutput(nodes, seeds + len(seeds), seeds, before, metadata=(index.input_id, None))


def ring(count):
    at = torch.arange(count)
    return Data(x=at[:, None].float(), edge_index=torch.stack([at, (at + 1) % count]))


def steps_of(iterations):
    return emulator.Options().deviceIterations(iterations)


def warned(loader):
    """The steps of two passes, and every warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        passes = [list(loader) for _ in range(2)]
    return passes[0], [str(each.message) for each in caught if each.category is OverSizeWarning]


def test_a_program_runs_unchanged_with_workers_that_are_not_forked(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    (tmp_path / "neighbour.py").write_text(NEIGHBOUR)
    (tmp_path / "poptorch").mkdir()  # A checkout of the source is no installation.
    command = [sys.executable, "-m", "fixedbatch.ipu", str(tmp_path / "train.py"), "--help"]
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "FIXEDBATCH_IPU": "auto"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)
    assert done.stdout == "['--help'] [[0.0, 0.0], [0.0, 0.0]]\n", done.stderr
    assert done.stderr.count("1 of 9 graphs") == 1


def test_nothing_is_aliased_unless_asked_for():
    assert "poptorch_geometric" not in sys.modules
    assert sys.modules.get("poptorch") is not emulator


def test_optim_is_a_module_too():
    from fixedbatch.ipu.optim import AdamW

    assert AdamW is ipu.optim.AdamW


def test_the_ported_loader_leaves_only_the_last_slot_to_padding():
    graphs = random_graphs(23)
    loader = ipu.FixedSizeDataLoader(graphs, 4, shuffle=True, options=steps_of(2))
    steps, messages = warned(loader)
    assert [step.graphs_mask.tolist() for step in steps] == [[True, True, True, False] * 2] * len(loader)
    assert (len(loader), ["5 of 23 graphs" in message for message in messages]) == (3, [True])
    assert loader.fixed_size_options.num_nodes == steps[0].num_nodes == 3 * max(g.num_nodes for g in graphs) + 1
    assert [len(batch.x) for batch in fixedbatch.micro_batches(steps[0])] == [steps[0].num_nodes] * 2


@pytest.mark.parametrize(("iterations", "kept"), [(1, 7), (2, 6)])
def test_the_ported_loader_drops_a_short_step_of_packs_but_no_short_pack(iterations, kept):
    given = {"fixed_size_strategy": FixedSizeStrategy.StreamPack, "options": steps_of(iterations)}
    steps, messages = warned(ipu.FixedSizeDataLoader([ring(3)] * 7, 9, False, FixedSizeOptions(10, 10, 9), **given))
    assert sum(int(step.graphs_mask.sum()) for step in steps) == kept
    assert len(messages) == 7 - kept


def test_the_ported_loader_pads_class_labels_with_zero():
    graphs = [Data(x=torch.ones(2, 1), y=torch.tensor([3]))] * 2
    assert ipu.FixedSizeDataLoader(graphs, 3).first().y.tolist() == [3, 3, 0]
    options = FixedSizeOptions(9, 0, 3, graph_pad_value=-1)
    assert ipu.FixedSizeDataLoader(graphs, 3, False, options).first().y.tolist() == [3, 3, -1]


def test_what_is_asked_for_is_not_warned_of():
    for drop_last, count in ((True, 2), (False, 3)):
        steps, messages = warned(ipu.FixedSizeDataLoader(random_graphs(7), 4, drop_last=drop_last))
        assert (len(steps), messages) == (count, [])


def test_the_loaders_without_poptorch_keep_the_short_batch():
    loaders = MODULES["poptorch_geometric.pyg_dataloader"], MODULES["poptorch_geometric.dataloader"]
    assert [len(each.FixedSizeDataLoader(random_graphs(7), 4)) for each in loaders] == [3, 2]
    assert [len(each.DataLoader(random_graphs(7), 3)) for each in loaders] == [3, 2]


def test_one_budget_for_all_types_is_spelt_out_in_the_callers_options():
    graphs, first, second = typed_graphs(6), FixedSizeOptions(50, 99, 4), FixedSizeOptions(50, 99, 4)
    ipu.FixedSizeDataLoader(graphs, 4, fixed_size_options=first)
    MODULES["poptorch_geometric.collate"].FixedSizeCollater(second)(graphs[:3])
    assert first.num_nodes == second.num_nodes == {"author": 50, "paper": 50}


def test_the_ported_cluster_loader_drops_and_trims():
    clusters = Stretches(ring(44), 11, log=False)
    steps, messages = warned(ipu.FixedSizeClusterLoader(clusters, FixedSizeOptions(8, 8), 2, options=steps_of(2)))
    assert [step.nodes_mask.view(2, -1).sum(1).tolist() for step in steps] == [[7, 7]] * 2
    assert sum("3 of 11 clusters" in message for message in messages) == 1


def test_the_ported_neighbor_loader_gives_every_batch_its_seeds():
    data = ring(10)
    loader = ipu.FixedSizeNeighborLoader(data, [2], batch_size=4, neighbor_sampler=OneHop(data))
    steps, messages = warned(loader)
    assert [step.n_id[: step.batch_size].tolist() for step in steps] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert [step.input_id.tolist() for step in steps] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert ["2 of 10 seeds" in message for message in messages] == [True]


def test_a_masker_is_put_before_a_layer():
    masker = MODULES["poptorch_geometric.masker"]

    class Zero(masker.NoMasker):
        def edge_masker(self, edge_entries, mask=None):
            return tuple(entry * mask for entry in edge_entries)

    layers, mask = masker.PreLayerMasker(Zero()), torch.tensor([True, False])
    assert [wrap(sum)(torch.ones(2), mask=mask) for wrap in (layers.edge_masker, layers.node_masker)] == [1, 2]
