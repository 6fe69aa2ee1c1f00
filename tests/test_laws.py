"""The promises, for any schema, source, strategy and order."""

import re
import warnings

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, Subset
from torch_geometric.data import Batch

from fixedbatch import (
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    GraphStore,
    OverSizeError,
    OverSizeStrategy,
    unpad,
)

from .graphs import in_memory
from .laws import assert_same, check_batch, check_epoch, check_padding, ids_of, leaves, signature
from .schemas import datasets

SOURCES = {
    "list": list,
    "in memory": in_memory,
    "store": GraphStore.from_dataset,
    "concat": lambda graphs: Subset(ConcatDataset([in_memory(graphs), in_memory(graphs)]), range(-len(graphs), 0)),
}
sources = st.sampled_from(sorted(SOURCES))
strategies = st.sampled_from(FixedSizeStrategy)


@given(datasets(), sources, strategies, st.integers(2, 9), st.booleans(), st.data())
def test_default_options_keep_every_promise(graphs, source, strategy, batch_size, shuffle, data):
    keys = st.lists(st.sampled_from(sorted(set(graphs[0].keys()) - {"num_nodes"})), max_size=2)
    collate = {"follow_batch": data.draw(keys), "exclude_keys": data.draw(keys)}
    loader = FixedSizeDataLoader(SOURCES[source](graphs), batch_size, shuffle, None, strategy, **collate)
    first, second = check_epoch(loader, graphs, **collate), check_epoch(loader, graphs, **collate)
    assert len(first) == len(second)
    assert signature(first[0]) == signature(second[0])
    if strategy is FixedSizeStrategy.PadToMax:
        assert {len(ids_of(batch)) for batch in first[:-1]} <= {batch_size - 1}
    if not shuffle and strategy is not FixedSizeStrategy.BinPack:
        assert [index for batch in first for index in ids_of(batch)] == list(range(len(graphs)))


@given(datasets(), sources)
def test_a_batch_owns_its_memory(graphs, source):
    dataset = SOURCES[source](graphs)
    loader = FixedSizeDataLoader(dataset, 3)
    copies = [graph.clone() for graph in graphs]
    for batch in loader:
        for value in leaves(batch).values():
            if isinstance(value, torch.Tensor):
                value.fill_(1)
            elif isinstance(value, list) and hasattr(value[0], "fill"):
                value[0].fill(1)
    check_epoch(loader, copies)


@given(datasets(), st.integers(0, 3))
def test_the_collater_pads_and_its_batches_come_apart(graphs, empty_slots):
    options = FixedSizeOptions.fit(graphs, len(graphs) + 1 + empty_slots)
    options.schema = None
    batch = FixedSizeCollater(options, add_masks_to_batch=True)(graphs)
    check_batch(batch, graphs)
    assert len(batch.to_data_list()) == batch.num_graphs
    for apart in (batch.to_data_list(), unpad(batch).to_data_list()):
        for ours, theirs in zip(apart, graphs):
            assert_same(Batch.from_data_list([ours]), Batch.from_data_list([theirs]))


def assert_truly_over_size(message, graphs, over_size):
    """The graphs that an error names have the rows that it says, and the strategy cannot remove enough of them."""
    who, rows, kind, room = re.match(r"(.*?) has (\d+) (.*?), but .* room for (\d+)", message).groups()
    named = [graphs[int(index)] for index in re.findall(r"\d+", who)]
    assert int(rows) > int(room)
    if who.startswith("After trimming"):
        assert over_size.name.startswith("Trim")
        if kind == "nodes" and set(named[0].keys()) <= {"x", "edge_index", "edge_attr", "y", "pos", "num_nodes"}:
            assert int(rows) <= len(named)  # All that must stay is a node of each.
    else:
        assert not over_size.trims_nodes
        assert over_size is OverSizeStrategy.Error or not kind.endswith("edges")
        if kind in ("nodes", "edges"):
            assert int(rows) == sum(getattr(graph, f"num_{kind}") for graph in named)


@given(datasets(), sources, strategies, st.sampled_from(OverSizeStrategy), st.booleans(), st.floats(0.3, 1))
def test_a_tight_budget_loses_only_what_the_report_says(graphs, source, strategy, over_size, shuffle, share):
    options = FixedSizeOptions.fit(graphs, 4)

    def shrink(rows):
        return {key: shrink(each) for key, each in rows.items()} if isinstance(rows, dict) else int(rows * share) + 2

    options.num_nodes, options.num_edges, options.extra_sizes = map(
        shrink, (options.num_nodes, options.num_edges, options.extra_sizes)
    )
    loader = FixedSizeDataLoader(SOURCES[source](graphs), 4, shuffle, options, strategy, over_size)
    batches = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            batches.extend(loader)
    except OverSizeError as error:
        assert over_size is not OverSizeStrategy.Skip
        assert not batches or "After trimming" in str(error)
        assert_truly_over_size(str(error), graphs, over_size)
        return
    report = loader.report()
    assert len(caught) == bool(report.skipped or report.trimmed)
    assert not report.skipped or over_size is OverSizeStrategy.Skip
    assert not report.trimmed or over_size.name.startswith("Trim")
    assert len(batches) == len(loader)
    assert sorted(report.skipped + [index for batch in batches for index in ids_of(batch)]) == list(range(len(graphs)))
    for batch in batches:
        assert signature(batch) == signature(batches[0])
        check_padding(batch)
        for index, graph in zip(ids_of(batch), unpad(batch).to_data_list()):
            assert (graph.num_nodes > 0) == (graphs[index].num_nodes > 0)
            if index not in report.trimmed:
                assert_same(Batch.from_data_list([graph]), Batch.from_data_list([graphs[index]]))
