"""What the emulator computes, against plain PyTorch. Where PopTorch is installed, it must pass too."""

import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.data import Batch

from examples.synthetic import Net, squared_error
from fixedbatch import FixedSizeDataLoader, FixedSizeStrategy, ipu
from fixedbatch.ipu import backend
from fixedbatch.nn import make_static
from tests.graphs import WRITES, random_graphs, typed_graphs
from tests.test_devices_compile import Apply, assert_losses_fall
from tests.test_examples import run_example


@pytest.fixture(autouse=True, params=["emulator", "poptorch"])
def _backend(request, monkeypatch):
    if request.param == "poptorch":
        pytest.importorskip("poptorch")
    monkeypatch.setattr(backend, "_chosen", None)
    monkeypatch.setenv("FIXEDBATCH_IPU", request.param)


class NetWithLoss(Net):
    def forward(self, batch):
        out = super().forward(batch)
        return out, ipu.identity_loss(squared_error(out, batch), "none")


class Line(torch.nn.Module):
    def __init__(self, loss=F.mse_loss):
        super().__init__()
        self.weight, self.loss = torch.nn.Parameter(torch.tensor([3.0, 4.0])), loss

    def forward(self, x):
        out = x * self.weight
        return out, self.loss(out, torch.zeros_like(out))


def options_of(iterations=1, replicas=1, accumulation=1):
    options = ipu.Options().deviceIterations(iterations).replicationFactor(replicas)
    options.Training.gradientAccumulation(accumulation)
    return options


@pytest.mark.parametrize("strategy", list(FixedSizeStrategy))
@pytest.mark.parametrize(("name", "reduction"), [("SGD", "Sum"), ("SGD", "Mean"), ("Adam", "Mean")])
def test_an_epoch_gives_the_weights_of_a_plain_loop(strategy, name, reduction):
    graphs, options = random_graphs(100), options_of(iterations=3, replicas=2, accumulation=2)
    options.Training.accumulationAndReplicationReductionType(getattr(ipu.ReductionType, reduction))
    model, plain = NetWithLoss(), Net()
    plain.load_state_dict(model.state_dict())
    trainer = ipu.trainingModel(model, options, getattr(ipu.optim, name)(model.parameters(), lr=0.003))
    slots = []
    for step in FixedSizeDataLoader(graphs, 4, True, fixed_size_strategy=strategy, options=options):
        trainer(step)
        slots += step.graph_ids.view(3, 4, -1).tolist()

    optimizer = getattr(torch.optim, name)(plain.parameters(), lr=0.003)
    for update in slots:
        optimizer.zero_grad()
        for ids in update:
            if real := [graphs[at] for at in ids if at >= 0]:
                batch = Batch.from_data_list(real)
                (F.mse_loss(plain(batch), batch.y) / (4 if reduction == "Mean" else 1)).backward()
        optimizer.step()
    assert sorted(at for update in slots for ids in update for at in ids if at >= 0) == list(range(100))
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_100_graphs_at_16_micro_batches_give_100_predictions():
    graphs, model, options = random_graphs(100), Net().eval(), options_of(iterations=8, replicas=2)
    predictor, steps = ipu.inferenceModel(model, options), list(FixedSizeDataLoader(graphs, 4, options=options))
    predictions = torch.cat([predictor(step)[step.graphs_mask] for step in steps])
    ids = torch.cat([step.graph_ids[step.graphs_mask] for step in steps])
    torch.testing.assert_close(predictions[ids.argsort()], model(Batch.from_data_list(graphs)))


def test_typed_batches_reach_the_model_one_micro_batch_at_a_time():
    graphs, options = typed_graphs(12), options_of(iterations=4)
    model = Apply(lambda b: (b["author"].x[b[WRITES].edge_index[0]] * b[WRITES].edges_mask[:, None]).sum())
    (step,) = ipu.FixedSizeDataLoader(graphs, 4, options=options)
    sums = torch.stack([g["author"].x[g[WRITES].edge_index[0]].sum() for g in graphs])
    torch.testing.assert_close(ipu.inferenceModel(model, options)(step), sums.view(4, 3).sum(1))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("All", range(8)), ("Default", range(8)), ("Final", [6, 7]), ("Sum", [12, 16]), ("EveryN", [2, 3, 6, 7])],
)
def test_output_modes(mode, expected):
    options = options_of(iterations=4, replicas=2).outputMode(getattr(ipu.OutputMode, mode), 2)
    model = Apply(lambda x: {"scalar": x.sum(), "rows": [x.expand(2, 3) + 0]})
    out = ipu.inferenceModel(model, options)(torch.arange(8.0))
    assert out["scalar"].tolist() == list(expected)
    assert out["rows"][0].tolist() == [[value] * 3 for value in expected for _ in range(2)]


def test_training_returns_the_final_micro_batch_by_default():
    out, loss = ipu.trainingModel(Line(), options_of(accumulation=3))(torch.tensor([[1.0], [2.0], [3.0]]))
    assert (out.tolist(), loss.tolist()) == ([[9, 12]], 112.5)


def test_numbers_have_32_bits():
    model = Apply(lambda pair: (pair[0] - 1, pair[1] + 1))
    floats, integers = ipu.inferenceModel(model)((torch.tensor([1 + 1e-12], dtype=torch.float64), torch.tensor([4])))
    assert (floats.dtype, floats.item(), integers.dtype, integers.item()) == (torch.float32, 0, torch.int32, 5)


@pytest.mark.parametrize(
    ("loss", "gradient"),
    [
        (lambda out, y: 10 * F.l1_loss(out, y), [0.5, 0.5]),
        (lambda out, y: F.l1_loss(out, y).mul_(10), [0.5, 0.5]),
        (lambda out, y: ipu.identity_loss(10 * F.l1_loss(out, y) + F.mse_loss(out, y), "none"), [8, 9]),
        (lambda out, y: ipu.identity_loss(out, "sum"), [1, 1]),
        (lambda out, y: ipu.identity_loss(out, "mean"), [0.5, 0.5]),
    ],
)
def test_the_last_marked_loss_is_the_one_that_trains(loss, gradient):
    model = Line(loss)
    ipu.trainingModel(model)(torch.ones(2))
    torch.testing.assert_close(model.weight.data, torch.tensor([3.0, 4.0]) - 0.01 * torch.tensor(gradient))


def test_max_grad_norm_clips():
    model = Line()
    optimizer = ipu.optim.SGD(model.parameters(), lr=1.0, max_grad_norm=1.0, loss_scaling=8.0)
    ipu.trainingModel(model, optimizer=optimizer)(torch.ones(2))
    torch.testing.assert_close(model.weight.data, torch.tensor([2.4, 3.2]))


def test_lamb_moves_a_tensor_by_a_share_of_its_norm():
    model = Line()
    trainer = ipu.trainingModel(model, optimizer=ipu.optim.LAMB(model.parameters(), lr=0.1, weight_decay=0.5))
    trainer(torch.ones(2))
    direction = F.normalize(torch.tensor([1 + 0.5 * 3, 1 + 0.5 * 4]), dim=0)
    torch.testing.assert_close(model.weight.data, torch.tensor([3.0, 4.0]) - 0.1 * 5 * direction)
    before = model.weight.data.clone()
    trainer(torch.ones(2))
    torch.testing.assert_close((model.weight.data - before).norm(), 0.1 * before.norm())


@pytest.mark.filterwarnings("ignore:The optimizer's settings")
def test_a_new_learning_rate_waits_for_set_optimizer():
    model = Line()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
    trainer = ipu.trainingModel(model, optimizer=optimizer)
    optimizer.param_groups[0]["lr"] = 0.25
    trainer(torch.ones(2))
    assert model.weight.tolist() == [1.5, 2]
    trainer.setOptimizer(optimizer)
    trainer(torch.ones(2))
    assert model.weight.tolist() == [1.125, 1.5]


def test_the_device_has_its_own_weights():
    model = Line()
    predictor = ipu.inferenceModel(model)
    predictor.compile(torch.ones(2))
    model.weight.data.fill_(7)
    assert predictor(torch.ones(2))[0].tolist() == [3, 4]
    predictor.copyWeightsToDevice()
    assert predictor(torch.ones(2))[0].tolist() == [7, 7]
    predictor.load_state_dict({"weight": torch.tensor([1.0, 2.0])})
    assert predictor(torch.ones(2))[0].tolist() == [1, 2]


def test_inference_follows_training_and_destroy_frees_the_model():
    model = Line()
    trainer = ipu.trainingModel(model, optimizer=torch.optim.SGD(model.parameters(), lr=0.5))
    predictor = ipu.inferenceModel(model)
    for expected in ([1.5, 2], [0.75, 1]):
        trainer(torch.ones(2))
        assert predictor(torch.ones(2))[0].tolist() == expected
        trainer.detachFromDevice()
    with pytest.raises(RuntimeError, match="destroy"):
        ipu.trainingModel(model)
    trainer.destroy()
    assert not trainer.isCompiled()
    assert ipu.trainingModel(model)(torch.ones(3, 2))[0].tolist() == [[0.75, 1]] * 3


def test_the_mode_is_compiled_in():
    model = torch.nn.Sequential(torch.nn.Dropout(0.5)).eval()
    predictor = ipu.inferenceModel(model)
    predictor(torch.ones(99))
    model.train()
    assert predictor(torch.ones(99)).eq(1).all()
    assert model[0].training


def test_each_replica_has_its_own_buffers():
    class Total(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1))

        def forward(self, x):
            return self.total.add_(x) + 0

    x = torch.tensor([1.0, 10.0, 2.0, 20.0])
    with pytest.raises(ipu.Error, match=r"broadcastBuffers\(False\)"):
        ipu.inferenceModel(Total(), options_of(iterations=2, replicas=2))(x)
    predictor = ipu.inferenceModel(Total(), options_of(iterations=2, replicas=2).broadcastBuffers(False))
    assert [predictor(x).tolist() for _ in range(2)] == [[1, 10, 3, 30], [4, 40, 6, 60]]


def test_a_converted_model_with_batch_norm_trains_as_on_unpadded_graphs():
    class Normed(NetWithLoss):
        def __init__(self):
            super().__init__()
            self.embed = torch.nn.Sequential(torch.nn.BatchNorm1d(3), self.embed)

    graphs, options, plain = random_graphs(42), options_of(iterations=2), Normed()
    model = make_static(copy.deepcopy(plain), ipu.FixedSizeDataLoader(graphs, 8).first())
    trainer, optimizer = ipu.trainingModel(model, options), torch.optim.SGD(plain.parameters(), lr=0.01)
    for step in ipu.FixedSizeDataLoader(graphs, 8, options=options):
        trainer(step)
    for start in range(0, 42, 7):
        optimizer.zero_grad()
        batch = Batch.from_data_list(graphs[start : start + 7])
        F.mse_loss(Net.forward(plain, batch), batch.y).backward()
        optimizer.step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_distributed_options_shard_a_loader():
    seen = []
    for host in range(3):
        options = options_of(iterations=2)
        options.Distributed.configureProcessId(host, 3)
        steps = FixedSizeDataLoader(random_graphs(50), 4, shuffle=True, options=options)
        seen.append([at for step in steps for at in step.graph_ids[step.graphs_mask].tolist()])
    assert sorted(itertools.chain(*seen)) == list(range(50))


def test_the_example():
    output = run_example("train_ipu")
    assert_losses_fall(output)
    assert "100 predictions" in output
