"""Judging one model. Nothing here uses `check_model`, `unpad` or anything else that `make_static` relies on."""

import copy
from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch_geometric.data import Batch, Data, HeteroData

from fixedbatch import FixedSizeCollater, FixedSizeOptions
from fixedbatch.nn import make_static

STATIC, DYNAMIC, REFUSED = "exact and static", "exact", "refused"
WIDTH = 4
WRITES, BY, CITES = ("author", "writes", "paper"), ("paper", "by", "author"), ("paper", "cites", "paper")
METADATA = (["author", "paper"], [WRITES, BY, CITES])


@contextmanager
def float64():
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


def links(sources, targets):
    """Sorted by target, with self-loops. Each target has a few, and none comes twice."""
    chosen = [torch.randperm(sources)[: int(torch.randint(1, 5, ()))] for _ in range(targets)]
    return torch.stack([torch.cat(chosen), torch.repeat_interleave(torch.tensor([len(each) for each in chosen]))])


def plain_graph(nodes):
    index = links(nodes, nodes)
    edges = index.size(1)
    return Data(
        x=torch.randn(nodes, WIDTH),
        pos=torch.randn(nodes, 3),
        z=torch.randint(1, 4, (nodes,)),
        node_type=torch.randint(2, (nodes,)),
        edge_index=index,
        edge_attr=torch.randn(edges, 2),
        edge_weight=torch.rand(edges) + 0.5,
        edge_type=torch.randint(3, (edges,)),
        u=torch.randn(1, WIDTH),
    )


def typed_graph(nodes):
    data, counts = HeteroData(), {"author": 11 - nodes, "paper": nodes}
    for name, count in counts.items():
        data[name].x = torch.randn(count, WIDTH)
    for kind in METADATA[1]:
        data[kind].edge_index = links(counts[kind[0]], counts[kind[2]])
    return data


def batches(typed):
    """An example that is nearly full, and two groups of other graphs, each with its batch of mostly padding."""
    make = typed_graph if typed else plain_graph
    example, *groups = ([make(nodes) for nodes in sizes] for sizes in ([4, 5, 3], [7, 2, 5], [3, 9]))
    whole = Batch.from_data_list(example)
    tight = FixedSizeOptions(whole.num_nodes + 2, whole.num_edges + 1, 4)
    loose = FixedSizeCollater(FixedSizeOptions(40, 90, 6), add_masks_to_batch=True)
    return FixedSizeCollater(tight, add_masks_to_batch=True)(example), [(group, loose(group)) for group in groups]


class Shapes(TorchDispatchMode):
    """Notes the shape of every result, and whether an operation hands values to Python or sizes its result by them."""

    READS = frozenset(
        ["_local_scalar_dense", "nonzero", "masked_select", "bincount", "_unique2", "unique_dim", "equal"]
    )

    def __init__(self):
        super().__init__()
        self.seen, self.reads = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, out = func.overloadpacket.__name__, func(*args, **(kwargs or {}))
        selects = name == "index" or (name.startswith("index_put") and args[2].numel() > 1)
        if name in self.READS or (selects and any(key is not None and key.dtype == torch.bool for key in args[1])):
            self.reads.append(name)
        self.seen.append((name, getattr(out, "shape", None)))
        return out


def tensors(output):
    if isinstance(output, torch.Tensor):
        return [output]
    return [each for inside in (output.values() if isinstance(output, dict) else output) for each in tensors(inside)]


def assert_agree(got, want, tolerance=1e-9):
    got, want = tensors(got), tensors(want)
    got = [ours[tuple(map(slice, theirs.shape))] for ours, theirs in zip(got, want)]
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance)
    return got, want


def step(static, twin, batch, graphs, watcher, tolerance):
    """One forward and backward pass of each. Outputs, gradients and buffers must agree."""
    for buffer in twin.buffers():
        buffer.detach_()
    with watcher:
        out = static(batch.clone())
    got, want = assert_agree(out, twin(Batch.from_data_list(graphs)), tolerance)
    weights = [torch.randn_like(each) if each.requires_grad else None for each in want]
    for model, outputs in ((static, got), (twin, want)):
        model.zero_grad()
        terms = [(each * weight).sum() for each, weight in zip(outputs, weights) if weight is not None]
        if terms:
            sum(terms).backward()
    grads = [{name: 0 * p if p.grad is None else p.grad for name, p in m.named_parameters()} for m in (static, twin)]
    torch.testing.assert_close(*grads, rtol=tolerance, atol=tolerance)
    torch.testing.assert_close(static.state_dict(), twin.state_dict(), rtol=tolerance, atol=tolerance)


def verdict(case):
    """`STATIC`, `DYNAMIC` or `REFUSED`. A model that is wrong fails an assertion."""
    with float64():
        torch.manual_seed(0)
        example, others = batches(case.typed)
        model = case.build()
        twin = copy.deepcopy(model)
        twin.function = case.twin or twin.function
        try:
            static = make_static(model, example)
        except ValueError as error:
            assert case.expected == REFUSED, error
            assert "\n" in str(error), "A refusal gives a way out."
            return REFUSED
        watchers = [Shapes(), Shapes()]
        for (graphs, batch), watcher in zip(others, watchers):
            step(static, twin, batch, graphs, watcher, case.tolerance)
        step(static, twin, others[0][1], others[0][0], nullcontext(), case.tolerance)
        step(static.eval(), twin.eval(), others[1][1], others[1][0], evaluating := Shapes(), case.tolerance)
    fixed = watchers[0].seen == watchers[1].seen and not (watchers[0].reads or evaluating.reads)
    return STATIC if fixed else DYNAMIC
