"""What the emulator refuses, and how it says so."""

import dataclasses
import inspect
import logging
import types

import pytest
import torch
import torch.nn.functional as F
from torch_geometric.loader import DataLoader
from torch_geometric.nn import global_add_pool

from benchmarks.suites.compilation import Gcn
from fixedbatch import FixedSizeDataLoader
from fixedbatch.ipu import emulator as ipu
from fixedbatch.nn import make_static, masked_mse_loss
from tests.graphs import graph, random_graphs
from tests.test_devices_compile import Apply, named_batches
from tests.test_ipu_emulator import Line

ONES = torch.ones(2)


class Scale(torch.nn.Module):
    def forward(self, x, factor=1, **more):
        return x * factor


def echo(options=None):
    return ipu.inferenceModel(Apply(lambda value: value), options)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"x": torch.ones(3)}, r"x was .* shape \[2\], and is now .* shape \[3\]"),
        ({"x": ONES.double()}, "is now a torch.float64"),
        ({"x": ONES, "factor": 2}, "factor was 1, and is now 2"),
        ({"x": ONES, "factor": True}, "factor was 1, and is now True"),
        ({"x": ONES, "other": ONES}, r"more\['other'\] is new"),
    ],
)
def test_a_changed_argument(arguments, words):
    model = ipu.inferenceModel(Scale())
    model(ONES)
    with pytest.raises(ipu.Error, match=words):
        model(**arguments)
    assert model(factor=1, x=ONES * 2).tolist() == [2, 2]


def test_a_changed_batch():
    model, (first, second) = echo(), DataLoader(random_graphs(4), 2)
    model(first)
    with pytest.raises(ipu.Error, match=r"batch\.x was"):
        model(second)
    model, batch = echo(), named_batches()[0]
    batch.epoch = 0
    model(batch)
    batch.epoch = 1
    with pytest.raises(ipu.Error, match=r"batch\.epoch was 0"):
        model(batch)
    batch.epoch, batch.y = 0, batch.pop("y")
    with pytest.raises(ipu.Error, match="has moved"):
        model(batch)
    del batch.y
    with pytest.raises(ipu.Error, match=r"batch\.y is missing"):
        model(batch)


def test_strings_stay_on_the_host():
    model = echo()
    assert not any("name" in model(batch) for batch in named_batches())
    with pytest.raises(AttributeError, match="name"):
        ipu.inferenceModel(Apply(lambda batch: batch.name))(named_batches()[0])


@pytest.mark.parametrize(
    ("value", "error", "words"),
    [
        (torch.ones(2, 0), ValueError, r"shape \[2, 0\].*size zero"),
        (graph(2, 0), ValueError, r"batch\.edge_index has the shape \[2, 0\]"),
        (torch.tensor([0, 2**31]), ValueError, "2147483648.*32-bit"),
        ({"ids": torch.tensor([0, -(2**31) - 1])}, ValueError, r"batch\['ids'\] holds -2147483649"),
        (torch.ones(3), ipu.Error, "does not split into 2"),
        (torch.tensor(1.0), ipu.Error, "does not split into 2"),
        (ONES.cfloat(), ipu.Error, "complex"),
    ],
)
def test_a_tensor_that_cannot_cross(value, error, words):
    with pytest.raises(error, match=words):
        echo(ipu.Options().deviceIterations(2))(value)


def test_the_edges_of_32_bits():
    assert echo()(torch.tensor([-(2**31), 2**31 - 1])).tolist() == [-(2**31), 2**31 - 1]
    with pytest.raises(ValueError, match="output holds 4294967296"):
        ipu.inferenceModel(Apply(lambda x: x * x))(torch.tensor([2**16]))
    gather = ipu.inferenceModel(Apply(lambda index: torch.arange(3.0).gather(0, index)))
    assert gather(torch.tensor([2, 0], dtype=torch.int32)).tolist() == [2, 0]


def test_a_step_made_with_other_options():
    step = next(iter(FixedSizeDataLoader(random_graphs(30), 4, options=ipu.Options().deviceIterations(4))))
    with pytest.raises(ipu.Error, match="holds 4 micro-batches, but the model's options ask for 2"):
        echo(ipu.Options().deviceIterations(2))(step)


@pytest.mark.parametrize(
    "function",
    [
        lambda batch: batch.y[batch.graphs_mask],
        lambda batch: global_add_pool(batch.x, batch.batch),
        lambda batch: batch.x if batch.y.sum() > 0 else -batch.x,
    ],
)
def test_a_data_dependent_line_is_named(function):
    model = ipu.inferenceModel(Apply(function))
    with pytest.raises(ipu.Error, match=rf"test_ipu_refusals\.py:{inspect.getsourcelines(function)[1]}:"):
        model(named_batches()[0])
    assert not model.isCompiled()


def test_default_gcn_runs_only_after_make_static():
    model, batch = Gcn(3), named_batches()[0]
    expected = model(batch)[batch.graphs_mask]
    with pytest.raises(ipu.Error, match="make_static"):
        ipu.inferenceModel(model)(batch)
    torch.testing.assert_close(ipu.inferenceModel(make_static(model, batch))(batch)[batch.graphs_mask], expected)


@pytest.mark.parametrize(
    ("loss", "words"),
    [
        (lambda out, y: (out - y).square().mean(), "no loss"),
        (lambda out, y: F.mse_loss(out, y) + F.l1_loss(out, y), "independent losses, mse_loss and l1_loss"),
        (lambda out, y: masked_mse_loss(out, y, y == 0), "such as a mask"),
    ],
)
def test_a_loss_that_poptorch_would_not_train_on(loss, words):
    model = Line(loss)
    with pytest.raises(ipu.Error, match=words):
        ipu.trainingModel(model)(ONES)
    assert model.weight.tolist() == [3, 4]


def test_a_replaced_buffer():
    class Count(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1))

        def forward(self, x):
            self.count = self.count + 1
            return x

    with pytest.raises(ipu.Error, match=r"model\.count was replaced"):
        ipu.inferenceModel(Count())(ONES)


def test_floating_point_exceptions():
    options = ipu.Options()
    options.Precision.enableFloatingPointExceptions(True)
    with pytest.raises(ipu.Error, match="the gradient of weight"):
        ipu.trainingModel(Line(lambda out, y: ipu.identity_loss(out.sqrt(), "sum")), options)(ONES * 0)
    with pytest.raises(ipu.Error, match="output holds an infinity"):
        echo(options)(ONES / 0)
    assert echo()(ONES / 0).isinf().all()


def test_options_are_modelled_harmless_or_refused_by_name():
    options = ipu.Options()
    assert options.enableExecutableCaching("cache").modelName("net") is options
    refused = {"enableSyntheticData": options, "cycleCount": echo(), "custom_op": ipu, "misspelt": options.Precision}
    for (name, group), why in zip(refused.items(), ("random numbers", "measures", "Poplar", "no name of PopTorch")):
        with pytest.raises(AttributeError, match=f"does not model .*{name}, which .*{why}"):
            getattr(group, name)
    with pytest.raises(AttributeError, match="cannot be assigned"):
        options.device_iterations = 4
    with pytest.raises(ValueError, match="device_iterations"):
        options.deviceIterations(0)
    with pytest.raises(ValueError, match="output_return_period"):
        options.outputMode(ipu.OutputMode.EveryN)


def test_options_freeze_and_clone():
    options = ipu.Options().deviceIterations(2)
    echo(options)
    with pytest.raises(AttributeError, match="frozen"):
        options.Training.gradientAccumulation(2)
    clone = options.clone()
    clone.Training.gradientAccumulation(2)
    assert (clone.device_iterations, options.Training.gradient_accumulation) == (2, 1)
    with pytest.raises(ipu.Error, match="Inference has no gradient accumulation"):
        echo(clone)


def test_options_that_cannot_run():
    with pytest.raises(ipu.Error, match="does not divide"):
        echo(ipu.Options().deviceIterations(3).outputMode(ipu.OutputMode.EveryN, 2))
    options = ipu.Options()
    options.Distributed.configureProcessId(1, 2)
    with pytest.raises(ipu.Error, match="several processes"):
        ipu.trainingModel(Line(), options)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (torch.optim.Adagrad, "Adagrad is not one"),
        (lambda weights: torch.optim.Adam(weights, amsgrad=True), "amsgrad"),
        (lambda weights: ipu.optim.Adam(weights, accum_type=torch.float64), "accum_type"),
    ],
)
def test_an_optimizer_that_cannot_run(make, words):
    model = Line()
    with pytest.raises(ipu.Error, match=words):
        ipu.trainingModel(model, optimizer=make(model.parameters()))


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_a_scheduler_without_set_optimizer_is_warned_of():
    model = Line()
    optimizer = ipu.optim.SGD(model.parameters(), lr=0.1)
    trainer = ipu.trainingModel(model, optimizer=optimizer)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    trainer(ONES)
    scheduler.step()
    with pytest.warns(UserWarning, match="setOptimizer"):
        trainer(ONES)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: ipu.Options()._Popart.set("syntheticDataMode", 2), "changes the results"),
        (lambda: ipu.Options().Precision.setPartialsType(torch.float64), "float16 or"),
        (lambda: ipu.Options().Jit.traceModel(True), "no longer"),
        (lambda: ipu.Options().TensorLocations.numIOTiles(33), "even"),
        (lambda: ipu.Options().TensorLocations.setWeightLocation("off"), "TensorLocationSettings"),
        (lambda: ipu.Options().setAvailableMemoryProportion({"0": 0.5}), "IPU0"),
        (lambda: ipu.Options().connectionType(1), "ConnectionType"),
        (lambda: ipu.Options().setExecutionStrategy("pipeline"), "ExecutionStrategy"),
        (lambda: ipu.Options().replicationFactor(4).inputReplicaGrouping(3, ipu.CommGroupType.Orthogonal), "no factor"),
        (lambda: ipu.PipelinedExecution("a", ["b", "a"]), "more than one stage"),
        (lambda: ipu.Phase(ipu.Stage("a"), ipu.Stage("b")).ipus(0), "2 stages"),
        (lambda: ipu.Stage(0), "str"),
        (lambda: ipu.BeginBlock(ipu.BeginBlock(Scale())), "already"),
        (lambda: ipu.recomputationCheckpoint(ONES, None), "Tensor"),
        (lambda: ipu.MultiConv().availableMemoryProportions([1]), "float"),
        (lambda: ipu.for_loop(2, abs, ONES), "list"),
        (lambda: ipu.dynamic_update(ONES, ONES.long(), 0, torch.tensor(0), 2), "int64"),
        (lambda: ipu.optim.Adam([ONES]).variable_attrs.markAsConstant("speed"), "Unknown attribute"),
        (lambda: ipu.registerCustomArgParser(Scale, object()), "ICustomArgParser"),
    ],
)
def test_an_argument_that_poptorch_refuses(call, words):
    with pytest.raises(ipu.Error, match=words):
        call()


def test_an_offline_model_compiles_but_does_not_run():
    model = echo(ipu.Options().connectionType(ipu.ConnectionType.Never))
    model.compile(ONES)
    assert (model.isCompiled(), model.isAttachedToDevice()) == (True, False)
    with pytest.raises(AssertionError, match="Never"):
        model(ONES)


def test_tensors_that_poptorch_would_not_find():
    for holder in (dataclasses.make_dataclass("Pair", ["x"])(ONES), types.SimpleNamespace(x=ONES)):
        with pytest.raises(ipu.Error, match="registerCustomArgParser"):
            echo()(holder)


def test_an_inference_model_from_before_the_training_model_keeps_its_weights():
    model = Line()
    predictor, trainer = ipu.inferenceModel(model), ipu.trainingModel(model)
    predictor(ONES), trainer(ONES)
    with pytest.warns(UserWarning, match="copyWeightsToDevice"):
        assert predictor(ONES)[0].tolist() == [3, 4]
    predictor.copyWeightsToDevice()
    assert torch.equal(predictor(ONES)[0], model.weight)


def test_the_log_level():
    logger = logging.getLogger("fixedbatch.ipu")
    try:
        assert [ipu.setLogLevel(level) or logger.level for level in ("ERR", 2)] == [logging.ERROR, logging.INFO]
    finally:
        logger.setLevel(logging.NOTSET)
    for level in ("err", 5):
        with pytest.raises(ValueError, match=str(level)):
            ipu.setLogLevel(level)
