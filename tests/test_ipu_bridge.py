"""The choice of back end, the argument parser, and the tools that `poptorch_geometric` has."""

import abc
import copy
import logging
import subprocess
import sys
import types

import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.data.data import BaseData
from torch_geometric.nn import MessagePassing

from fixedbatch import (
    CombinedBatchingCollater,
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    PyGArgsParser,
    TrainingStepper,
    ipu,
    micro_batches,
    set_aggregation_dim_size,
    unpad,
)
from fixedbatch.ipu import backend, emulator
from fixedbatch.sources.nested.tensors import tensors_of
from tests.graphs import graph, random_graphs, typed_graphs
from tests.test_devices_compile import named_batches
from tests.test_examples import ROOT
from tests.test_ipu_emulator import Line, NetWithLoss


@pytest.fixture(autouse=True)
def _undecided(monkeypatch):
    monkeypatch.setattr(backend, "_chosen", None)
    monkeypatch.delenv("FIXEDBATCH_IPU", raising=False)


@pytest.fixture
def stand_in(monkeypatch):
    """A module called poptorch that only records parsers."""
    module = types.ModuleType("poptorch")
    module.__spec__, module.parsers, module.Options = types.SimpleNamespace(), {}, object()
    module.ICustomArgParser, module.registerCustomArgParser = abc.ABCMeta("I", (), {}), module.parsers.__setitem__
    monkeypatch.setitem(sys.modules, "poptorch", module)
    return module


def test_importing_brings_in_no_optional_library():
    script = """
import sys, fixedbatch, fixedbatch.ipu, fixedbatch.devices
from fixedbatch import CombinedBatchingCollater, PyGArgsParser, TrainingStepper, set_aggregation_dim_size
print(sorted({"jax", "jraph", "poptorch", "torch_xla", "fixedbatch.ipu.emulator"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "[]\n"


def test_without_poptorch_the_emulator_says_so_once(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "poptorch", None)
    with caplog.at_level(logging.INFO):
        assert ipu.is_emulated()
        assert (ipu.Options, ipu.optim) == (emulator.Options, emulator.optim)
    assert ["emulates" in record.message for record in caplog.records] == [True]
    with pytest.raises(ImportError, match="PopTorch cannot be used"):
        ipu.use("poptorch")
    with pytest.raises(ValueError, match="'cpu'"):
        ipu.use("cpu")


@pytest.mark.parametrize("fault", ["import poptorch_core_of_the_sdk", "assert False, 'wrong torch'"])
def test_a_broken_poptorch_is_an_error_unless_the_emulator_is_forced(monkeypatch, tmp_path, fault):
    (tmp_path / "poptorch.py").write_text(fault)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "poptorch", raising=False)
    with pytest.raises(ImportError, match="FIXEDBATCH_IPU=emulator"):
        ipu.is_emulated()
    monkeypatch.setenv("FIXEDBATCH_IPU", "emulator")
    assert ipu.is_emulated()


def test_an_installed_poptorch_is_used_and_learns_every_class(stand_in):
    class Later(Data):
        pass

    assert not ipu.is_emulated()
    assert ipu.Options is stand_in.Options
    assert BaseData in stand_in.parsers
    batch = next(iter(FixedSizeDataLoader([Later(x=torch.ones(2, 1))])))
    assert isinstance(stand_in.parsers[type(batch)], stand_in.ICustomArgParser)
    ipu.use("emulator")
    assert ipu.Options is emulator.Options


def test_a_script_that_imports_poptorch_itself_needs_only_the_loader(stand_in):
    assert type(next(iter(FixedSizeDataLoader(typed_graphs(3), 4)))) in stand_in.parsers


@pytest.mark.parametrize("make", [random_graphs, typed_graphs])
def test_the_parser_rebuilds_a_micro_batch_from_narrowed_tensors(make):
    step = next(iter(FixedSizeDataLoader(make(30), 4, options=emulator.Options().deviceIterations(3))))
    parser, expected = PyGArgsParser(), micro_batches(step)[0]
    stream = iter([*(tensor[: len(tensor) // 3] for tensor in parser.yieldTensors(step)), "the next argument's"])
    batch = parser.reconstruct(step, stream)
    assert list(stream) == ["the next argument's"]
    torch.testing.assert_close(batch.to_dict(), expected.to_dict())
    assert (batch.num_graphs, batch.num_nodes, batch.num_edges) == (4, expected.num_nodes, expected.num_edges)


def test_the_parser_keeps_nested_tensors_and_drops_strings():
    parser, batch = PyGArgsParser(), named_batches()[0]
    rebuilt = parser.reconstruct(batch, parser.yieldTensors(batch))
    assert rebuilt.more["b"] is batch.more["b"]
    assert set(batch.keys()) - set(rebuilt.keys()) == {"name"}
    with pytest.raises(ValueError, match=r"batch\.stamp holds"):
        list(parser.yieldTensors(Batch.from_data_list([graph(2, 2, stamp=2**40)])))


@pytest.mark.parametrize("make", [random_graphs, typed_graphs])
def test_the_combined_collater_makes_the_loaders_steps(make):
    graphs = make(12)
    for number, each in enumerate(graphs):
        each.name = str(number)
    options = emulator.Options().deviceIterations(4)
    loader = FixedSizeDataLoader(graphs, 4, fixed_size_strategy=FixedSizeStrategy.PadToMax, options=options)
    (expected,) = loader
    del expected.graph_ids
    step = CombinedBatchingCollater(FixedSizeCollater(loader.fixed_size_options, True), 3)(graphs)
    torch.testing.assert_close(tensors_of(step), tensors_of(expected))
    assert unpad(micro_batches(step)[2]).name == ["6", "7", "8"]


def test_the_combined_collater_refuses_ragged_steps():
    with pytest.raises(ValueError, match="drop_last"):
        CombinedBatchingCollater(FixedSizeCollater(FixedSizeOptions(99, 300, 4)), 3)(random_graphs(7))
    with pytest.raises(ValueError, match=r"In micro-batch 1, batch\.x was"):
        CombinedBatchingCollater(Batch.from_data_list, 3)(random_graphs(6))
    assert CombinedBatchingCollater(Batch.from_data_list, 2)([graph(3, 5)] * 6).edge_index.shape == (6, 10)


def test_set_aggregation_dim_size_makes_a_layer_static():
    class EdgeSum(MessagePassing):
        def forward(self, batch):
            return self.propagate(batch.edge_index, weight=batch.edge_attr)

        def message(self, weight):
            return weight

    layer, batch = EdgeSum(), named_batches()[0]
    with pytest.raises(emulator.Error, match="depends on the data"):
        emulator.inferenceModel(layer)(batch)
    set_aggregation_dim_size(layer, batch.num_nodes)
    expected = torch.zeros(batch.num_nodes, 2).index_add(0, batch.edge_index[1], batch.edge_attr)
    torch.testing.assert_close(emulator.inferenceModel(copy.deepcopy(layer))(batch), expected)


def test_the_stepper_passes_a_model_that_agrees():
    model, batch = NetWithLoss(), named_batches()[0]
    stepper = TrainingStepper(model, rtol=1e-4, atol=1e-5)
    stepper.run(2, (batch,))
    stepper.run_inference(batch)
    stepper.run(2, unpad(batch), batch)
    stepper.run_inference(batch)
    assert not torch.equal(stepper.ipu_model.head.weight, model.head.weight)
    assert set(stepper.benchmark(1, batch, ("cpu", "ipu"))) == {"cpu_time", "ipu_time"}


def test_the_stepper_names_the_first_difference():
    scaled = Line(lambda out, y: 10 * torch.nn.functional.mse_loss(out, y))
    with pytest.raises(AssertionError, match="the parameter weight after step 0"):
        TrainingStepper(scaled, optimizer=torch.optim.SGD).run(3, torch.ones(2))
    with pytest.raises(ValueError, match="ask for 2"):
        TrainingStepper(Line(), options=ipu.Options().deviceIterations(2))
