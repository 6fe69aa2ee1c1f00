"""A case of the census under each compiler: one program, of static shapes, that is right for other batches."""

import copy
from contextlib import nullcontext

import torch
from torch import nn
from torch_geometric.data import Batch

from fixedbatch.nn import make_static

from .oracle import Shapes, assert_agree, batches, float64, step, tensors


def assert_traces(case, how):
    with float64():
        torch.manual_seed(0)
        _, others = batches(case.typed)
        model = case.build()
        twin = copy.deepcopy(model)
        twin.function = case.twin or twin.function
        TRACERS[how](make_static(model, others[0][1]), twin, others, case.tolerance)


def assert_no_symbols(graph):
    values = [node.meta.get("example_value", node.meta.get("val")) for node in graph.graph.nodes]
    sizes = [size for value in values if isinstance(value, torch.Tensor) for size in value.shape]
    assert all(isinstance(size, int) for size in sizes) and not any(isinstance(v, torch.SymInt) for v in values)


def compiled(static, twin, others, tolerance):
    torch._dynamo.reset()
    programs = []
    static = torch.compile(static, fullgraph=True, dynamic=False, backend=lambda g, _: programs.append(g) or g)
    twin = nn.ModuleDict({"_orig_mod": twin})  # The names of its parameters are then those of the compiled model.
    twin.forward = twin["_orig_mod"].forward
    for graphs, batch in others:
        step(static, twin, batch, graphs, nullcontext(), tolerance)
    assert len(programs) == 1
    assert_no_symbols(programs[0])


def exported(static, twin, others, tolerance, strict=False):
    program = torch.export.export(static.eval(), (others[0][1],), strict=strict)
    assert_no_symbols(program.graph_module)
    graphs, batch = others[1]
    assert_agree(program.module()(batch), twin.eval()(Batch.from_data_list(graphs)), tolerance)


def on_xla(static, twin, others, tolerance):
    import torch_xla
    from torch_xla.debug import metrics

    static.to(torch_xla.device())
    for graphs, batch in others:
        batch = batch.clone().to(torch_xla.device())
        torch_xla.sync()
        metrics.clear_all()
        out = tensors(static(batch))
        torch_xla.sync()
        compilations, on_host = metrics.metric_data("CompileTime"), metrics.executed_fallback_ops()
        assert_agree([each.cpu() for each in out], twin(Batch.from_data_list(graphs)), 1e-5)
    # XLA leaves the operations that it has no kernel for to the host. None of them may read a shape or a value.
    assert compilations is None and not Shapes.READS & {name[len("aten::") :] for name in on_host}, on_host


TRACERS = {"compile": compiled, "export": exported, "strict": lambda *args: exported(*args, True), "xla": on_xla}
