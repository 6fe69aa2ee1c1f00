"""PopTorch's operations, blocks, replica groups and loaders in the emulator, against plain PyTorch."""

import copy
import dataclasses

import pytest
import torch
import torch.nn.functional as F
from torch_geometric import nn as gnn

from fixedbatch.ipu import emulator as ipu
from tests.test_devices_compile import Apply, named_batches
from tests.test_ipu_emulator import Line


def on_device(function, argument, options=None):
    return ipu.inferenceModel(Apply(function), options)(argument)


class Noisy(torch.nn.Module):
    def forward(self, x):
        return F.dropout(x, 0.5, self.training)


def test_the_mode_reaches_the_copy_only_through_an_inference_executor():
    model, ones = Noisy(), torch.ones(40)
    predictor, other = ipu.inferenceModel(model), ipu.inferenceModel(model)
    predictor.eval()
    assert model.training
    model.eval()
    assert (predictor(ones).eq(1).all(), other(ones).eq(1).any()) == (True, False)


def test_the_device_draws_its_own_numbers():
    first, second = (ipu.inferenceModel(Noisy(), ipu.Options().randomSeed(5)) for _ in range(2))
    ones, host = torch.ones(40), torch.get_rng_state()
    drawn, state, following = first(ones), first.rng_state, first(ones)
    assert torch.equal(host, torch.get_rng_state())
    assert not torch.equal(drawn, following)
    torch.rand(3)
    assert torch.equal(second(ones), drawn)
    first.rng_state = state
    assert torch.equal(first(ones), following)


@pytest.mark.parametrize("make", [ipu.trainingModel, ipu.inferenceModel])
@pytest.mark.parametrize("loss", [F.nll_loss, torch.nn.CrossEntropyLoss(), torch.nn.NLLLoss(torch.ones(2))])
def test_a_loss_whose_targets_are_all_ignored_is_zero(make, loss):
    class Classify(Line):
        def forward(self, y):
            return self.loss(self.weight.expand(2, 2), y)

    model = Classify(loss)
    executor, some = make(model), torch.tensor([-100, 1])
    assert [executor(torch.tensor([-100, -100])).item() for _ in range(2)] == [0, 0]
    assert model.weight.tolist() == [3, 4]
    expected = model(some).detach()
    torch.testing.assert_close(executor(some), expected)


def test_every_n_counts_micro_batches():
    options = ipu.Options().deviceIterations(2).replicationFactor(2).outputMode(ipu.OutputMode.EveryN, 2)
    options.Training.gradientAccumulation(3)
    model = Line(lambda out, y: ipu.identity_loss(out * 0, "sum"))
    out, _ = ipu.trainingModel(model, options)(torch.arange(12.0)[:, None])
    assert (out[:, 0] / 3).tolist() == [2, 3, 6, 7, 10, 11]


def test_python_in_forward_has_its_effect_once_as_in_a_trace():
    class Restless(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.calls, self.cache = torch.nn.Identity(), 0, None

        def forward(self, x):
            self.inner.register_forward_hook(lambda module, inputs, out: out * 2)
            self.calls, self.cache = self.calls + 1, x if self.cache is None else self.cache
            return self.inner(self.cache) + self.calls

    predictor = ipu.inferenceModel(Restless(), ipu.Options().deviceIterations(2))
    assert [predictor(torch.tensor([1.0, 2.0])).tolist() for _ in range(2)] == [[3, 5]] * 2


class Memory(Line):
    def __init__(self):
        super().__init__()
        self.register_buffer("last", torch.ones(2))
        self.register_buffer("other", torch.zeros(1))

    def forward(self, x):
        out = self.last.clone() * self.weight * x + self.other
        self.last.index_put_((torch.arange(2),), out)
        return out, ipu.identity_loss(out, "sum")


def test_a_buffer_carries_values_but_no_gradient_to_the_next_iteration():
    model, options = Memory(), ipu.Options().deviceIterations(2)
    ipu.trainingModel(model, options, torch.optim.SGD(model.parameters(), lr=1.0))(torch.ones(2))
    assert (model.last.tolist(), model.weight.tolist()) == ([6, 12], [-1, -1])


def test_named_buffers_are_sent_alone_even_if_the_host_has_replaced_them():
    model = Memory()
    predictor = ipu.inferenceModel(model, ipu.Options().updatableNamedBuffers(["last"]))
    predictor(torch.ones(1))
    model.last, model.other = torch.full((2,), 2.0), torch.ones(1)
    predictor.copyNamedBuffersToDevice()
    assert predictor(torch.ones(1))[0].tolist() == [6, 8]


@pytest.mark.parametrize("kinds", [("Consecutive", "Orthogonal"), ("Orthogonal", "Consecutive")])
def test_a_weight_in_shards_learns_what_the_whole_does(kinds):
    inputs, weights = (ipu.CommGroupType[kind] for kind in kinds)
    model, x = Line(), torch.randn(2, 2)
    model.weight = torch.nn.Parameter(torch.randn(3, 2))
    whole = model.weight.detach().clone().requires_grad_()
    trainer = ipu.trainingModel(model, ipu.Options().replicationFactor(6).inputReplicaGrouping(3, inputs))
    trainer.weight.replicaGrouping(weights, 2, ipu.VariableRetrievalMode.OnePerGroup)
    trainer(x)
    (x[:, None] * whole).square().mean().backward()
    torch.testing.assert_close(model.weight.data, whole.data - 0.01 * whole.grad)


class Staged(Line):
    def __init__(self):
        super().__init__()
        self.last = ipu.BeginBlock(torch.nn.Identity(), "back", ipu_id=1)

    def forward(self, x):
        with ipu.Block("front", ipu_id=0), ipu.NameScope("scope"), ipu.MultiConv().cycleBackOff(0.5):
            x = ipu.recomputationCheckpoint(ipu.nop(ipu.set_overlap_for_input(x, ipu.OverlapMode.NoOverlap)))
        return super().forward(ipu.set_available_memory(self.last(x), 0.5))


@pytest.mark.parametrize(
    ("strategy", "accumulation", "words"),
    [
        (ipu.PipelinedExecution(), 3, None),
        (ipu.PipelinedExecution(ipu.AutoStage.AutoIncrement), 2, r"pipeline stages \(3\)"),
        (ipu.PipelinedExecution(ipu.Stage("front", "back").ipu(0)), 1, None),
        (ipu.ShardedExecution("front", "back"), 1, None),
        (ipu.SerialPhasedExecution("front", ["back"]), 1, None),
        (ipu.ShardedExecution("front"), 1, "Unknown Block 'back'"),
    ],
)
def test_a_strategy_is_checked_and_changes_nothing(strategy, accumulation, words):
    staged, plain, options, x = Staged(), Line(), ipu.Options(), torch.randn(6, 2)
    options.Training.gradientAccumulation(accumulation)
    trainer = ipu.trainingModel(staged, options.clone().setExecutionStrategy(strategy))
    if words:
        with pytest.raises(ipu.Error, match=words):
            trainer(x)
    else:
        torch.testing.assert_close(trainer(x), ipu.trainingModel(plain, options)(x))
        torch.testing.assert_close(staged.weight, plain.weight)


def test_a_pipeline_for_inference_needs_an_iteration_for_each_ipu():
    model, x = Staged(), torch.ones(2, 2)
    with pytest.raises(ipu.Error, match=r"deviceIterations .* \(2\)"):
        ipu.inferenceModel(model)(x)
    with pytest.raises(ipu.Error, match="EveryN"):
        ipu.inferenceModel(model, ipu.Options().deviceIterations(2).outputMode(ipu.OutputMode.EveryN, 2))(x)
    ipu.removeBlocks(model)
    assert ipu.inferenceModel(model)(x)[0].tolist() == [[3, 4]] * 2


def test_loops_and_branches():
    def collatz(n):
        return ipu.cond(n % 2 == 0, lambda n: n // 2, [n], lambda n: 3 * n + 1, [n])

    def three_steps(n):
        return ipu.for_loop(3, collatz, [n])[0] * (1 if ipu.isRunningOnIpu() else -1)

    assert on_device(three_steps, torch.tensor([6, 7]), ipu.Options().deviceIterations(2)).tolist() == [5, 34]
    assert three_steps(torch.tensor(6)) == -5
    with pytest.raises(ipu.Error, match="must return what it takes"):
        on_device(lambda x: ipu.for_loop(2, lambda x: x.repeat(2), [x]), torch.ones(1))


def test_an_operation_on_the_host_may_read_values():
    inner = torch.nn.Linear(1, 1)
    host = ipu.CPU(lambda x: inner(torch.tensor([float(len(x[x > 0].tolist()))])), "count")
    torch.testing.assert_close(on_device(lambda x: host(x) + 1, torch.arange(4.0)), inner(torch.tensor([3.0])) + 1)


def test_dynamic_slices():
    x, model = torch.arange(16.0).view(2, 8), Apply(None)
    model.function = lambda a: (
        ipu.dynamic_slice(a[0], 1, a[1], 4, 2),
        ipu.dynamic_update(a[0], -a[0][:, :2], 1, a[1], 2),
    )
    predictor = ipu.inferenceModel(model)
    for at in (1, 3):
        expected = x[:, at : at + 4 : 2], x.slice_scatter(-x[:, :2], 1, at, at + 2)
        torch.testing.assert_close(predictor((x, torch.tensor([at]))), expected)


def test_farthest_and_nearest_points():
    x = torch.tensor([0.0, 1.0, 4.0, 9.0, 5.0, 6.0, 0.0])[:, None]
    assert on_device(lambda x: ipu.fps(x, [0, 4, 4, 7], 0.6), x).tolist() == [0, 3, 2, 4, 6]
    nearest = on_device(lambda x: ipu.nearest(x, x[[1, 3, 5]], [0, 0, 0, 0, 1, 1, 1], [0, 0, 1]), x)
    assert nearest.tolist() == [0, 0, 0, 1, 2, 2, 2]


def test_torch_scatters_kernels_compile():
    scatter = pytest.importorskip("torch_scatter").scatter
    x, index = torch.tensor([1.0, 5.0, 2.0]), torch.tensor([0, 0, 1])
    for reduce, expected in {"max": [5, 2], "min": [1, 2], "mul": [5, 2]}.items():
        assert on_device(lambda x, how=reduce: scatter(x, index, 0, None, 2, how), x).tolist() == expected


def test_a_count_with_a_least_length_compiles():
    assert on_device(lambda x: x.bincount(minlength=4), torch.tensor([2, 0, 2])).tolist() == [1, 0, 2, 0]
    with pytest.raises(ipu.Error, match="depends on the data"):
        on_device(lambda x: torch.bincount(x), torch.tensor([2, 0, 2]))


def test_printing(capsys):
    ipu.trainingModel(Line(lambda out, y: ipu.identity_loss(ipu.ipu_print_tensor(out, "out"), "sum")))(torch.ones(2))
    assert capsys.readouterr().err == "out: tensor([3., 4.])\nout_gradient: tensor([1., 1.])\n"


def test_a_class_of_the_users_passes_through_its_parser():
    pair = dataclasses.make_dataclass("Pair", ["x", "y"])

    class Parser(ipu.ICustomArgParser):
        def yieldTensors(self, struct):
            yield from (struct.y, struct.x)

        def reconstruct(self, original_structure, tensor_iterator):
            return pair(y=next(tensor_iterator), x=next(tensor_iterator))

    ipu.registerCustomArgParser(pair, Parser())
    out = on_device(
        lambda p: pair(p.x.sum(), p.y), pair(torch.ones(6), torch.arange(2)), ipu.Options().deviceIterations(2)
    )
    ipu.registerCustomArgParser(pair, None)
    assert (out.x.tolist(), out.y.tolist()) == ([3, 3], [0, 1])


def test_options_from_a_file_and_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("POPTORCH_DEFAULT_OPTIONS", '{"Training.gradientAccumulation": 3}')
    path = tmp_path / "poptorch.conf"
    path.write_text("# A comment.\ndeviceIterations(4)\n\noutputMode(poptorch.OutputMode.Sum)\n")
    options = ipu.Options().loadFromFile(path)
    assert (options.device_iterations, options.output_mode.name, options.Training.gradient_accumulation) == (
        4,
        "Sum",
        3,
    )
    path.write_text("deviceIterations(4")
    with pytest.raises(ipu.ConfigFileError, match="line 1"):
        ipu.Options().loadFromFile(path)


@pytest.mark.parametrize("drop_last", [True, False])
@pytest.mark.parametrize("sampled", [True, False])
def test_poptorchs_loader_makes_steps(drop_last, sampled):
    given = {"batch_sampler": torch.utils.data.BatchSampler(range(15), 3, False)} if sampled else {"batch_size": 3}
    loader = ipu.DataLoader(ipu.Options().deviceIterations(2), torch.arange(15), drop_last=drop_last, **given)
    expected = [step.tolist() for step in torch.arange(15).split(6)][: 2 if drop_last else 3]
    assert ([step.tolist() for step in loader], len(loader), loader.combinedBatchSize) == (expected, len(expected), 6)


def test_poptorchs_loader_gives_hosts_equal_shares():
    loaders = []
    for host in range(2):
        options = ipu.Options().randomSeed(1)
        options.Distributed.configureProcessId(host, 2)
        loaders.append(ipu.DataLoader(options, torch.arange(15), 3, shuffle=True))
    epochs = [torch.cat([step for loader in loaders for step in loader]).tolist() for _ in range(2)]
    assert [len(set(epoch)) for epoch in epochs] == [12, 12]
    assert (list(map(len, loaders)), epochs[0] == epochs[1]) == ([2, 2], False)


def test_the_accessor_cuts_batches_anew():
    accessor = ipu.AsynchronousDataAccessor(torch.utils.data.DataLoader(range(7), 2), rebatched_size=3)
    assert [[batch.tolist() for batch in accessor] for _ in range(2)] == [[[0, 1, 2], [3, 4, 5], [6]]] * 2


def test_the_layers_that_poptorch_geometric_replaces_are_static():
    class Replaced(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.by_degree, self.by_type = gnn.MFConv(3, 4), gnn.HeteroLinear(4, 2, num_types=2)

        def forward(self, batch):
            out = self.by_type(self.by_degree(batch.x, batch.edge_index), (batch.x[:, 0] > 0).long())
            return out, ipu.identity_loss(out * batch.nodes_mask[:, None], "sum")

    model, batch = Replaced(), named_batches()[0]
    plain = copy.deepcopy(model)
    ipu.trainingModel(model)(batch)
    plain(batch)[1].backward()
    torch.optim.SGD(plain.parameters(), lr=0.01).step()
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


def test_a_neighbour_search_in_a_model_joins_no_real_node_to_padding():
    class Search(torch.nn.Module):
        def forward(self, batch):
            return gnn.knn_graph(batch.x, 2, batch.batch)

    batch = named_batches()[0]
    sources, targets = ipu.inferenceModel(Search())(batch).long()
    apart = (batch.batch[:, None] != batch.batch) | torch.eye(batch.num_nodes, dtype=torch.bool)
    nearest = torch.cdist(batch.x, batch.x).masked_fill(apart, torch.inf).topk(2, largest=False)
    real = [(at, rank) for at, rank in nearest.values.isfinite().nonzero().tolist() if batch.nodes_mask[at]]
    touching = batch.nodes_mask[sources] | batch.nodes_mask[targets]
    found = zip(targets[touching].tolist(), sources[touching].tolist())
    assert set(found) == {(at, int(nearest.indices[at, rank])) for at, rank in real}
