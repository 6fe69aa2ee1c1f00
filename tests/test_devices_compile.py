"""Batches under `torch.compile` and `torch.export`."""

import copy
import pickle
import shutil
import subprocess
import sys

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from benchmarks.suites.compilation import Gcn, dynamo_compilations, train
from examples.synthetic import Net, squared_error
from fixedbatch import FixedSizeDataLoader, FixedSizeStrategy, unpad
from fixedbatch.nn import make_static
from tests.graphs import WRITES, random_graphs, typed_graphs
from tests.test_examples import ROOT, run_example

traces = pytest.mark.skipif(torch.__version__ < "2.9", reason="this torch cannot trace PyG's containers")


class Particles(Data):
    @property
    def num_nodes(self):
        return len(self.mass)


class Apply(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, batch):
        return self.function(batch)


def named_batches():
    graphs = random_graphs(30)
    for number, graph in enumerate(graphs):
        graph.name, graph.more = f"graph {number}", {"a": graph.x + 1, "b": graph.y + 1}
    return list(FixedSizeDataLoader(graphs, 8, fixed_size_strategy=FixedSizeStrategy.PadToMax))


def assert_losses_fall(output):
    losses = [float(line.split()[-1]) for line in output.splitlines() if line.startswith("epoch")]
    assert len(losses) == 4
    assert losses[-1] < losses[0] / 2


def test_num_nodes_is_pygs():
    batch, typed = named_batches()[0], next(iter(FixedSizeDataLoader(typed_graphs(9), 4)))
    assert batch.num_nodes == len(batch.x)
    assert typed.num_nodes == len(typed["author"].x) + len(typed["paper"].x)
    batch.num_nodes = 5
    assert batch.num_nodes == batch["num_nodes"] == 5


def test_a_graph_class_keeps_its_own_num_nodes():
    batch = next(iter(FixedSizeDataLoader([Particles(mass=torch.ones(n)) for n in (2, 3, 4)], 4)))
    batch.mass = torch.ones(77)
    assert batch.num_nodes == pickle.loads(pickle.dumps(batch)).num_nodes == 77


@traces
@pytest.mark.parametrize("typed", [False, True])
def test_counts_and_attributes_trace_once(typed):
    if typed and torch.__version__ < "2.13":
        pytest.skip("this torch cannot trace the regular expression behind PyG's x_dict")

    def plain(b):
        return b.x.sum() + b.more["a"].sum() + b.num_nodes + b.num_edges + b.size(0) + len(b) + b.batch_size

    def by_type(b):
        stores = b["author"].num_nodes + b[WRITES].num_edges + b.edge_index_dict[WRITES].sum()
        return b.x_dict["paper"].sum() + b.num_nodes + b.num_edges + b.num_graphs + b.graphs_mask.sum() + stores

    function, batches = (by_type, FixedSizeDataLoader(typed_graphs(30), 8)) if typed else (plain, named_batches())
    compiled = torch.compile(function, fullgraph=True, dynamic=False, backend="eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for batch in batches:
            assert torch.equal(compiled(batch), function(batch))


@traces
def test_training_compiles_once_and_learns_what_eager_does():
    def loader():
        return FixedSizeDataLoader(random_graphs(50), 16, shuffle=True, generator=torch.Generator().manual_seed(0))

    model = Net()
    eager = copy.deepcopy(model)
    assert dynamo_compilations(model, loader()) == (1, False)
    train(eager, lambda batch: squared_error(eager(batch), batch), loader())
    torch.testing.assert_close(model.state_dict(), eager.state_dict())


@traces
def test_unpadded_batches_compile_again():
    assert dynamo_compilations(Net(layers=0), DataLoader(random_graphs(5), 2))[0] == 3


@traces
def test_default_gcn_is_static_after_make_static():
    loader = FixedSizeDataLoader(random_graphs(50), 16, shuffle=True)
    assert dynamo_compilations(make_static(Gcn(3), next(iter(loader))), loader) == (1, False)


@traces
def test_a_batch_is_a_pytree_that_keeps_its_host_values():
    first, second = named_batches()[:2]
    assert pytree.tree_structure(first) == pytree.tree_structure(second)
    copied = pytree.tree_map(torch.clone, second)
    assert copied.x is not second.x
    assert unpad(copied).name == [f"graph {number}" for number in range(7, 14)]
    assert torch.equal(unpad(copied).more["a"], unpad(second).x + 1)
    del second.y
    assert pytree.tree_structure(first) != pytree.tree_structure(second)


@traces
def test_a_graph_class_that_is_defined_again_is_a_pytree_too():
    for _ in range(2):  # As when a notebook's cell runs twice.

        class Mine(Data):
            pass

        batch = next(iter(FixedSizeDataLoader([Mine(x=torch.ones(2, 1))])))
        assert isinstance(pytree.tree_map(torch.clone, batch), Mine)
        assert pytree.tree_leaves(batch)[0] is batch.x


@traces
@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_takes_every_batch(strict):
    model, batches = Net().eval(), named_batches()
    exported = torch.export.export(model, (batches[0],), strict=strict).module()
    for batch in batches:
        torch.testing.assert_close(exported(batch), model(batch))


@traces
def test_export_takes_typed_batches():
    model = Apply(lambda batch: batch["author"].x[batch[WRITES].edge_index[0]] * batch.num_nodes)
    batches = list(FixedSizeDataLoader(typed_graphs(20), 8))
    assert torch.equal(torch.export.export(model, (batches[0],)).module()(batches[-1]), model(batches[-1]))


@traces
def test_export_never_freezes_the_first_batchs_host_values():
    first, second = named_batches()[:2]
    with pytest.raises(AttributeError, match="name"):
        torch.export.export(Apply(lambda batch: batch.x * len(batch.name[0])), (first,), strict=False)
    returned = torch.export.export(Apply(lambda batch: batch), (first,), strict=False).module()(second)
    assert torch.equal(returned.x, second.x)
    assert "name" not in returned


@traces
def test_a_saved_program_runs_in_another_process(tmp_path):
    model, batches = Net().eval(), named_batches()
    torch.export.save(torch.export.export(model, (batches[0],)), tmp_path / "model.pt2")
    torch.save((batches[1], model(batches[1])), tmp_path / "case.pt")
    script = f"""
import fixedbatch, torch
program = torch.export.load({str(tmp_path / "model.pt2")!r}).module()
batch, expected = torch.load({str(tmp_path / "case.pt")!r}, weights_only=False)
torch.testing.assert_close(program(batch), expected)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@traces
@pytest.mark.parametrize("mode", ["real", "fake"])
def test_a_static_model_goes_through_make_fx(mode):
    batches = named_batches()
    model = make_static(Gcn(3), batches[0])
    weights = dict(model.named_parameters())
    traced = make_fx(lambda w, b: torch.func.functional_call(model, w, (b,)), tracing_mode=mode)(weights, batches[0])
    torch.testing.assert_close(traced(weights, batches[-1]), model(batches[-1]))
    del batches[-1].y
    with pytest.raises(ValueError, match="traced for a batch like"):
        traced(weights, batches[-1])


@traces
def test_a_batch_as_a_pytree_holds_any_leaves():
    batch = named_batches()[0]
    assert pytree.tree_leaves(pytree.tree_map(len, batch)) == list(map(len, pytree.tree_leaves(batch)))


@traces
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_a_static_model_compiles_ahead_of_time(tmp_path):
    batches = named_batches()
    model = make_static(Gcn(3), batches[0]).eval()
    program, path = torch.export.export(model, (batches[0],)), str(tmp_path / "model.pt2")
    compiled = torch._inductor.aoti_load_package(torch._inductor.aoti_compile_and_package(program, package_path=path))
    torch.testing.assert_close(compiled(batches[-1]), model(batches[-1]))


@traces
def test_the_example():
    output = run_example("train_compiled", "aot_eager")
    assert_losses_fall(output)
    assert "400 predictions" in output
