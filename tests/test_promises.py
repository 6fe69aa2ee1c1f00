"""What an epoch promises, stated once, for every loader over every source."""

import json
import random
from itertools import islice

import numpy as np
import pytest
import torch

from .laws import assert_same, signature
from .loaders import COUNT, ORDERS, PAIRS, STREAMS, UNPADDED, flat, make, numbers_in, on_rank, pass_of, steps_of

ALL = list(range(COUNT))
INDEXED = [pair for pair in PAIRS if pair[1] not in STREAMS]
CASES = [(*pair, order) for pair in PAIRS for order in (["kept"] if pair[1] in STREAMS else ORDERS)]
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def graph_of(batch):
    return batch["graph"] if isinstance(batch, dict) else batch


def random_state():
    return torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()


def assert_same_batches(ours, theirs):
    assert pass_of(ours) == pass_of(theirs)
    for one, other in zip(ours, theirs):
        if not isinstance(one, list):
            assert_same(graph_of(one), graph_of(other))


def look_at(loader, source):
    for look in ("first", "state_dict", "report", "examples", *(() if source in STREAMS else ["__len__"])):
        if hasattr(loader, look):
            getattr(loader, look)()


@pytest.mark.parametrize(("kind", "source", "order"), CASES)
def test_each_graph_comes_once_in_batches_that_were_counted(kind, source, order):
    loader = make(kind, source, order)
    assert isinstance(loader, torch.utils.data.DataLoader)
    length = None if source in STREAMS else len(loader)
    epochs = [list(loader), list(loader)]
    for batches in epochs:
        assert sorted(flat(pass_of(batches))) == ALL
        assert length in (None, len(batches))
    if order == "kept" and source != "shuffling stream" and kind != "BinPack":
        assert flat(pass_of(epochs[0])) == ALL
    elif order != "kept" or source in STREAMS:
        assert pass_of(epochs[0]) != pass_of(epochs[1])
    if kind not in UNPADDED:
        assert len({str(signature(graph_of(batch))) for batch in flat(epochs)}) <= (3 if kind == "shapes" else 1)


@pytest.mark.parametrize(("kind", "source", "order"), CASES[::2])
def test_looking_changes_nothing(kind, source, order):
    def run(look):
        loader, batches = make(kind, source, order), []
        random.seed(0)
        for _ in range(2):
            look(loader)
            for batch in loader:
                batches.append(batch)
                if len(batches) == 2:
                    look(loader)
        return batches, random_state()

    (looked, after), (plain, expected) = run(lambda loader: look_at(loader, source)), run(lambda loader: None)
    assert_same_batches(looked, plain)
    assert after == expected


@pytest.mark.parametrize(("kind", "source", "order"), CASES)
def test_a_state_resumes_with_the_graphs_that_are_left(kind, source, order):
    loader = make(kind, source, order)
    list(loader)
    batches = iter(loader)
    seen = pass_of(islice(batches, 3))
    state, rest = json.loads(json.dumps(loader.state_dict())), list(batches)
    resumed = make(kind, source, order, seed=1)
    resumed.load_state_dict(state)
    assert numbers_in(resumed.first()) == numbers_in(rest[0])
    again = list(resumed)
    assert pass_of(again) == pass_of(rest)
    assert sorted(flat(seen + pass_of(again))) == sorted(flat(pass_of(resumed))) == ALL
    if kind not in (*UNPADDED, "dense"):  # Those leave a transform's random numbers to the global generators.
        assert_same_batches(again, rest)


@pytest.mark.parametrize(("kind", "source"), [pair for pair in PAIRS if pair[1] in ("rarely larger", STREAMS[1])])
def test_workers_lose_and_repeat_nothing(kind, source):
    loader = make(kind, source, num_workers=2)
    batches = iter(loader)
    seen = list(islice(batches, 3))
    state, rest = loader.state_dict(), list(batches)
    assert sorted(flat(pass_of(seen + rest))) == ALL
    resumed = make(kind, source, seed=1, num_workers=2)
    resumed.load_state_dict(state)
    assert sorted(flat(pass_of(resumed))) == sorted(flat(pass_of(rest)))
    if source not in STREAMS and kind not in (*UNPADDED, "dense"):
        assert_same_batches(seen + rest, list(make(kind, source)))


@pytest.mark.parametrize(("kind", "source"), INDEXED)
def test_ranks_share_an_epoch_in_equal_lengths(kind, source):
    ranks = [on_rank(kind, source, rank, 3) for rank in range(3)]
    ranks[1].first()
    for _ in range(2):
        lengths, epochs = {len(loader) for loader in ranks}, [list(loader) for loader in ranks]
        assert lengths == {len(epochs[0])} == set(map(len, epochs))
        assert sorted(flat(pass_of(flat(epochs)))) == ALL
        if kind not in UNPADDED:
            assert all(len({str(signature(graph_of(batch))) for batch in step}) == 1 for step in zip(*epochs))


@pytest.mark.parametrize(("kind", "source"), [pair for pair in PAIRS if pair[0] not in (*UNPADDED, "shapes")])
def test_hosts_share_steps_of_micro_batches(kind, source):
    hosts = 1 if source in STREAMS else 2
    loaders = [make(kind, source, seed=host, options=steps_of(3, host, hosts)) for host in range(hosts)]
    epochs = [list(loader) for loader in loaders]
    assert len(set(map(len, epochs))) == len({str(signature(graph_of(step))) for step in flat(epochs)}) == 1
    assert sorted(flat(pass_of(flat(epochs)))) == ALL


@pytest.mark.parametrize(("kind", "source"), INDEXED[::3])
def test_an_epoch_is_chosen_by_its_number(kind, source):
    one, other = (make(kind, source, generator=torch.Generator().manual_seed(3)) for _ in range(2))
    list(one)
    for loader in (one, other):
        loader.set_epoch(5)
    assert pass_of(one) == pass_of(other)


@pytest.mark.parametrize(("kind", "source"), PAIRS[::3])
def test_drop_last_drops_at_most_one_batch(kind, source):
    loader = make(kind, source, drop_last=True)
    steps = pass_of(loader)
    assert len(set(flat(steps))) == len(flat(steps)) > COUNT - 6
    assert source in STREAMS or len(steps) == len(loader)
