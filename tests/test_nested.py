"""Nested samples, tensors of varying shape, and the replay buffer."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate, random_split
from torch_geometric.data import Batch, InMemoryDataset

from fixedbatch import (
    DataLoader,
    ExperienceReplay,
    FixedSizeCollater,
    FixedSizeDataLoader,
    FixedSizeOptions,
    FixedSizeStrategy,
    OverSizeError,
    OverSizeWarning,
    SchemaError,
    collate,
    micro_batches,
    register_collate,
    unpad,
    zip_datasets,
)
from fixedbatch.sources.nested.tree import fields_in

from .graphs import graph, in_memory, random_graphs, typed_graphs
from .laws import assert_same, check_batch, ids_of, signature
from .test_datasets import Stream
from .test_scale import step_options

SMALL, TYPED = random_graphs(40), typed_graphs(40)


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass(frozen=True)
class Label:
    value: float
    name: str
    note: object = None


class Money:
    def __init__(self, cents):
        self.cents = cents


register_collate(Money, lambda values: {"cents": torch.tensor([each.cents for each in values])})


def sample(at):
    return {
        "pair": Pair(SMALL[at], TYPED[at]),
        "label": Label(at / 2, f"s{at}"),
        "more": [at, (np.full(2, at, dtype=np.float32), Money(at))],
        "tokens": torch.arange(1 + at % 7),
    }


SAMPLES = [sample(at) for at in range(40)]


def check_sample_batch(batch, ids, padded):
    def rows(values, filler=0):
        return values + [filler] * (len(batch["more"][0]) - len(ids))

    for field, graphs in zip(batch["pair"], (SMALL, TYPED)):
        if padded:
            check_batch(field, [graphs[at] for at in ids])
        else:
            assert_same(field, Batch.from_data_list([graphs[at] for at in ids]))
    number, (array, money) = batch["more"]
    assert (type(batch["pair"]), type(batch["label"]), type(batch["more"][1])) == (Pair, Label, tuple)
    assert (
        number.tolist()
        == array[:, 1].tolist()
        == money["cents"].tolist()
        == (batch["label"].value * 2).tolist()
        == rows(ids)
    )
    assert (batch["label"].name, batch["label"].note) == (rows([f"s{at}" for at in ids], ""), None)
    values, lengths = batch["tokens"]
    assert lengths.tolist() == rows([1 + at % 7 for at in ids])
    assert torch.equal(values[batch["tokens"].mask], torch.cat([SAMPLES[at]["tokens"] for at in ids]))


def shapes(batch):
    return [signature(field) if isinstance(field, Batch) else np.shape(field) for field in fields_in(batch)]


def test_collate_agrees_with_torch_on_plain_samples():
    samples = [{"a": (at, torch.ones(2, 3) * at), "b": [np.arange(3), True]} for at in range(4)]
    torch.testing.assert_close(collate(samples), default_collate(samples))


def test_nested_samples_without_a_budget():
    for number, batch in enumerate(DataLoader(SAMPLES, 8, automatic_padding=True)):
        batch["more"][1] = (batch["more"][1][0].values, batch["more"][1][1])
        check_sample_batch(batch, list(range(8 * number, 8 * number + 8)), padded=False)


@pytest.mark.parametrize("strategy", FixedSizeStrategy)
@pytest.mark.parametrize("more", [{"shuffle": True}, {"num_workers": 1}, {"options": step_options(1)}])
def test_nested_samples_at_a_fixed_size(strategy, more):
    loader = FixedSizeDataLoader(SAMPLES, 7, fixed_size_strategy=strategy, **more)
    batches = [batch for step in loader for batch in micro_batches(step)]
    for batch in batches:
        assert shapes(batch) == shapes(batches[0])
        check_sample_batch(batch, ids_of(batch["pair"].left), padded=True)
    assert sorted(at for batch in batches for at in ids_of(batch["pair"].right)) == list(range(40))
    assert "'paper' nodes in field 'pair.right'" in loader.report().axes


def test_options_for_nested_samples():
    options = FixedSizeOptions.fit([SAMPLES[:3], SAMPLES[3:]], 4, shuffle=False)
    assert (options.fields["tokens"], options.fields["pair.right"].is_hetero()) == ((7,), True)
    again = FixedSizeOptions.from_json(options.to_json())
    assert again == options
    first = [FixedSizeDataLoader(part, None, False, again).first() for part in (SAMPLES[:3], SAMPLES[3:])]
    assert shapes(first[0]) == shapes(first[1])
    check_sample_batch(FixedSizeCollater(options, True)(SAMPLES[:2]), [0, 1], padded=True)
    for batch in FixedSizeDataLoader(Stream(SAMPLES), None, False, options, "StreamPack"):
        check_sample_batch(batch, ids_of(batch["pair"].left), padded=True)
    options.fields["tokens"] = (5,)
    with pytest.raises(OverSizeError, match=r"In sample 5, field 'tokens' has the shape \[6\]"):
        list(FixedSizeDataLoader(SAMPLES, None, False, options, "StreamPack"))
    with pytest.raises(ValueError, match="fields names 'pair'"):
        FixedSizeDataLoader(SAMPLES, fixed_size_options=FixedSizeOptions(99, 99, fields={"pair": options}))


@pytest.mark.parametrize("source", [list, Stream])
def test_a_skipped_sample_leaves_every_field(source):
    samples = [(graph(3, 2), graph(nodes, 2), at) for at, nodes in enumerate([3, 30, 6, 6, 2])]
    options = FixedSizeOptions(20, 9, 4, fields={1: FixedSizeOptions(11, 9)}, pad_values={"2": -1, "y": 5})
    loader = FixedSizeDataLoader(source(samples), None, False, options, over_size_strategy="Skip")
    with pytest.warns(OverSizeWarning):
        batches = list(loader)
    assert [(ids_of(left), ids_of(right), at.tolist()) for left, right, at in batches] == [
        ([0, 2], [0, 2], [0, 2, -1, -1]),
        ([4], [4], [4, -1, -1, -1]),
    ]
    assert loader.report().skipped == [1, 3]
    with pytest.raises(OverSizeError, match=r"30 nodes in field '1', but fields\['1'\].num_nodes=11"):
        FixedSizeDataLoader(samples, None, False, options).first()


@pytest.mark.parametrize("cls", [DataLoader, FixedSizeDataLoader])
def test_zipped_datasets_stay_aligned_and_are_viewed(cls, monkeypatch):
    whole = zip_datasets(in_memory(SMALL), TYPED, torch.arange(40))
    loader = cls(random_split(whole, [30, 10])[0], 8, shuffle=True)
    loader.first()
    monkeypatch.setattr(InMemoryDataset, "get", None)
    for left, right, numbers in loader:
        left, right = (unpad(each) if cls is FixedSizeDataLoader else each for each in (left, right))
        for batch, graphs in ((left, SMALL), (right, TYPED)):
            assert_same(batch, Batch.from_data_list([graphs[at] for at in numbers[: batch.num_graphs]]))
    with pytest.raises(ValueError, match=r"theirs are \[40, 39\]"):
        zip_datasets(SMALL, SMALL[1:])


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([{"a": [1, 2]}, {"a": [1]}], "In sample 1, field 'a' has 1 items, but in sample 0 it has 2"),
        ([{"a": {"b": 1}}, {"a": {"c": 1}}], r"field 'a' has the keys \['c'\]"),
        ([(1, {"a": object()})], "field '1.a' is a object, which cannot be collated"),
        ([{"a": 1}, {"a": "x"}], "In sample 1, field 'a' is a str"),
        ([[torch.ones(2)], [torch.ones(3)]], "field '0' has the shape .*\nPass automatic_padding"),
    ],
)
def test_errors_give_the_path(samples, message):
    with pytest.raises(SchemaError, match=message):
        collate(samples)


def test_a_sample_that_contains_itself():
    loop = []
    loop.append(loop)
    with pytest.raises(SchemaError, match="nests over 32 deep"):
        collate([loop])


def test_automatic_padding():
    rows = [torch.rand(length, 3) for length in (2, 0, 5)]
    values, lengths = collate(rows, True, -1)
    assert torch.equal(values, pad_sequence(rows, True, -1))
    assert lengths.tolist() == [2, 0, 5]
    assert collate(rows[:1] * 2).shape == (2, 2, 3)  # The setting stays with its call.
    assert collate(rows, "shapes").lengths.tolist() == [[2, 3], [0, 3], [5, 3]]
    squares = collate([torch.ones(size, size) for size in (1, 3)], True)
    assert (squares.lengths.tolist(), squares.values.sum(dim=(1, 2)).tolist()) == ([1, 3], [1, 9])
    oblongs = collate([torch.ones(1, 4), torch.ones(3, 2)], True)
    assert torch.equal(oblongs.mask, oblongs.values == 1)
    with pytest.raises(ValueError, match="cannot pad the sample"):
        collate([torch.ones(1, dtype=torch.uint8)], True, -1)
    with pytest.raises(SchemaError, match=r"In sample 1, the sample is a torch.int64"):
        collate([torch.ones(1), torch.arange(2)], True)


def test_a_dataset_of_sequences_alone():
    sequences = [torch.arange(length) + 1 for length in (3, 9, 1, 4, 4, 2, 7)]
    batches = list(FixedSizeDataLoader(sequences, 4, shuffle=True, padding_value=-1))
    assert {batch.values.shape for batch in batches} == {(4, 9)}
    assert sorted(int(n) for batch in batches for n in batch.lengths if n) == sorted(map(len, sequences))
    assert all(torch.equal(batch.mask, batch.values != -1) for batch in batches)
    with pytest.raises(SchemaError, match="nothing would mark the pad slots"):
        FixedSizeDataLoader([torch.ones(3)] * 5, 4)
    assert FixedSizeDataLoader([torch.ones(3)] * 5, 4, automatic_padding=True).first().lengths.tolist() == [3, 3, 3, 0]


def test_replay_keeps_the_latest():
    replay = ExperienceReplay(10, 4)
    assert (list(replay), len(replay), replay.cold) == ([], 0, True)
    replay.update(range(7))
    batches = iter(replay)
    seen = next(batches).tolist()
    replay.update(range(7, 25))
    assert sorted(seen + torch.cat(list(batches)).tolist()) == list(range(7))
    assert sorted(torch.cat(list(replay)).tolist()) == list(range(15, 25))
    assert not replay.cold
    with pytest.raises(TypeError, match=r"Pass \[item\]"):
        replay.update(SMALL[0])


def test_replay_at_a_fixed_size():
    replay, seen = ExperienceReplay(12, 5, fixed_size_options=FixedSizeOptions(40, 90, 5)), []
    for start, end in ((0, 1), (1, 5), (5, 5), (5, 16), (16, 17), (17, 40)):
        replay.update((SMALL[at], at) for at in range(start, end))
        length, batches = len(replay), list(replay)
        assert len(batches) == length
        numbers = [labels[batch.graphs_mask].tolist() for batch, labels in batches]
        assert sorted(at for group in numbers for at in group) == list(range(max(end - 12, 0), end))
        for (batch, _), group in zip(batches, numbers):
            check_batch(batch, [SMALL[at] for at in group])
            seen.append(signature(batch))
    assert all(each == seen[0] for each in seen)


def test_pad_values_of_plain_fields():
    samples = [{"graph": data, "cell": torch.ones(3, 3), "y": 1.0, "kind": torch.tensor(1).byte()} for data in SMALL]
    options = FixedSizeOptions(99, 300, 4, graph_pad_value=-1, pad_values={"cell": torch.eye(3)})
    with pytest.raises(ValueError, match="graph_pad_value=-1 cannot pad 'kind'"):
        FixedSizeDataLoader(samples, fixed_size_options=options)
    options.pad_values["kind"] = 9
    batch = FixedSizeDataLoader(samples, fixed_size_options=options).first()
    assert (batch["cell"][3].tolist(), batch["y"][3], batch["kind"][3]) == (torch.eye(3).tolist(), -1, 9)


def test_replay_takes_floats_after_ints():
    replay = ExperienceReplay(100, fixed_size_options=FixedSizeOptions(99, 300, 5))
    replay.update([(SMALL[0], 0)] * 80 + [(SMALL[0], 0.5)])
    assert sum(rewards.sum() for _, rewards in replay) == 0.5
