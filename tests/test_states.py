"""Saved states: those of earlier releases, damaged ones, and any mix of calls against a plain model."""

import json
from itertools import islice
from pathlib import Path

import pytest
import torch
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from . import states
from .loaders import LOADERS, ORDERS, SOURCES, flat, make, numbered, numbers_in, pass_of

SAVED = json.loads((Path(states.__file__).parent / "version_1.json").read_text())


@pytest.mark.parametrize("name", states.LOADERS)
def test_a_state_of_version_1_resumes_with_the_unseen_graphs(name):
    loader, again = states.LOADERS[name](), states.LOADERS[name]()
    loader.load_state_dict(SAVED[name]["state"])
    batches = iter(loader)
    first = states.numbers(islice(batches, 1))
    again.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    rest = states.numbers(batches)
    assert sorted(first + rest) == sorted(SAVED[name]["unseen"])
    assert states.numbers(again) == rest
    assert len(states.numbers(loader)) > len(first + rest)


@pytest.mark.parametrize("key", ["version", "setting", "seed", "epoch", "position", "moved", "others", "generator"])
@pytest.mark.parametrize("value", [None, "7", 1.5, [[-1]], True])
def test_a_damaged_state_is_refused_by_its_key(key, value):
    loader = make("default", "list")
    before = loader.state_dict()
    with pytest.raises(ValueError, match=f"its '{key}'"):
        loader.load_state_dict({**before, key: value})
    assert loader.state_dict() == before


def test_a_position_past_the_end_is_refused():
    loader = make("default", "list")
    with pytest.raises(ValueError, match="position is 1000000000000"):
        loader.load_state_dict({**loader.state_dict(), "position": 10**12})


class Calls(RuleBasedStateMachine):
    """The model: an epoch's number decides its batches, and a pass yields them from where it stands."""

    @initialize(
        kind=st.sampled_from(["default", "StreamPack", "BinPack", "shapes", "padded"]),
        source=st.sampled_from(["list", "in memory", "lazy", "augmented"]),
        order=st.sampled_from(["kept", "shuffled"]),
    )
    def start(self, kind, source, order):
        self.graphs, self.source = numbered(23), source
        self.dataset = SOURCES[source](self.graphs)
        self.make = lambda: LOADERS[kind](self.dataset, **ORDERS[order](None), generator=torch.Generator())
        self.loader, self.twin, self.known = self.make(), self.make(), {}
        self.labels = [float(data.y) for data in self.graphs]
        self.next, self.running, self.saved, self.latest = (0, 0), None, None, None

    def steps(self, epoch):
        if epoch not in self.known:
            self.twin.set_epoch(epoch)
            self.known[epoch] = pass_of(self.twin)
            assert sorted(flat(self.known[epoch])) == list(range(23))
        return self.known[epoch]

    def check(self, batch, step):
        assert numbers_in(batch) == step
        assert batch.y[: len(step)].tolist() == [self.labels[number] for number in step]

    def stop(self):
        if self.running is not None:
            self.running[0].close()
        self.running = None

    @rule(count=st.integers(1, 8))
    def begin_a_pass(self, count):
        self.stop()
        (epoch, position), batches = self.next, iter(self.loader)
        self.running, self.next = (batches, self.steps(epoch)), (epoch + 1, 0)
        self.latest = epoch, position
        self.go_on(count)

    @precondition(lambda self: self.running is not None)
    @rule(count=st.integers(1, 8))
    def go_on(self, count):
        (batches, steps), (epoch, position) = self.running, self.latest
        got, expected = list(islice(batches, count)), steps[position : position + count]
        assert len(got) == len(expected)
        for batch, step in zip(got, expected):
            self.check(batch, step)
        self.latest = epoch, position + len(got)
        if self.latest[1] == len(steps):
            self.stop()
            self.latest = self.next

    @rule()
    def look(self):
        epoch, position = self.next
        assert len(self.loader) == len(self.steps(epoch))
        self.check(self.loader.first(), self.steps(epoch)[position])
        assert not self.loader.report().skipped

    @rule(epoch=st.integers(0, 3))
    def set_epoch(self, epoch):
        self.stop()
        self.loader.set_epoch(epoch)
        self.next, self.latest = self.next if self.next[0] == epoch else (epoch, 0), None

    @rule()
    def save(self):
        self.saved = json.dumps(self.loader.state_dict()), self.latest or self.next

    @precondition(lambda self: self.saved is not None)
    @rule(anew=st.booleans())
    def load(self, anew):
        self.stop()
        self.loader = self.make() if anew else self.loader
        self.loader.load_state_dict(json.loads(self.saved[0]))
        self.next, self.latest = self.saved[1], None

    @rule(number=st.integers(0, 22))
    def edit(self, number):
        self.stop()
        labels = self.graphs[number].y if self.source in ("list", "lazy") else self.dataset._data.y[number:][:1]
        labels += 1
        self.labels[number] = float(labels)


TestCalls = Calls.TestCase
TestCalls.settings = settings(
    max_examples=20, stateful_step_count=15, deadline=None, derandomize=True, database=None, phases=[Phase.generate]
)
