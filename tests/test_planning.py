"""Plans, from bare sizes."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fixedbatch import FixedSizeStrategy, OverSizeError
from fixedbatch.planning import pack
from fixedbatch.planning.batching import Batching, Rules
from fixedbatch.planning.fitting import Demand, fit_budget
from fixedbatch.planning.packers.dealing import Dealer
from fixedbatch.planning.plan import Plan
from fixedbatch.planning.steps import share_of, whole_steps
from fixedbatch.schema.axes import EDGE, Axis

from .graphs import public_file

RNG = np.random.default_rng(0)
AWKWARD = {
    "all equal": (np.full((500, 2), 7), (50, 50), 72),
    "two sizes": (np.repeat([[60], [1]], [100, 4000], axis=0), (100,), 100),
    "one giant": (np.vstack([RNG.integers(1, 9, (900, 2)), [[1000, 1000]]]), (1000, 1000), 6),
    "all over half": (RNG.integers(51, 100, (300, 2)), (100, 100), 300),
    "unrelated": (RNG.integers(0, 100, (3000, 2)), (1000, 1000), None),
    "twenty types": (RNG.poisson(RNG.uniform(0.5, 20, 20), (3000, 20)), None, None),
    "all empty": (np.zeros((40, 2), dtype=int), (0, 0), 1),
}
tables = (
    st.integers(1, 3)
    .flatmap(lambda axes: st.lists(st.lists(st.integers(0, 30), min_size=axes, max_size=axes), min_size=1, max_size=60))
    .map(np.array)
)


def assert_valid(packs, sizes, capacity, most):
    assert sorted(np.concatenate(packs)) == list(range(len(sizes)))
    assert all(0 < len(ids) <= most and (sizes[ids].sum(axis=0) <= capacity).all() for ids in packs)


def planner_for(sizes, strategy, num_graphs, given=None, shuffle=True):
    axes = [Axis(EDGE, str(at)) for at in range(sizes.shape[1])]
    budget = fit_budget(axes, [Demand(sizes, strategy, shuffle)], num_graphs, given or {}, 1)
    return Batching(sizes, Rules((budget,), strategy))


def heavy_tailed(count):
    nodes = np.random.default_rng(1).lognormal(3, 0.8, count).astype(int) + 1
    return np.stack([nodes, nodes * 2 + np.random.default_rng(2).integers(0, 9, count)], axis=1)


@given(tables, st.integers(0, 60), st.integers(1, 12), st.integers(0, 9))
def test_packs_are_valid(sizes, room, most, seed):
    capacity = sizes.max(axis=0) + room
    assert_valid(pack(sizes, capacity, max_items=most, seed=seed), sizes, capacity, most)


@given(st.lists(st.tuples(st.integers(1, 10), st.integers(1, 10)), min_size=1, max_size=6).map(np.array))
def test_small_inputs_are_packed_as_well_as_by_brute_force(sizes):
    def feasible(count):
        labels = np.array(list(itertools.product(range(count), repeat=len(sizes))))
        return np.all([((labels == label) @ sizes <= 12).all(axis=1) for label in range(count)], axis=0).any()

    assert len(pack(sizes, (12, 12))) == next(count for count in itertools.count(1) if feasible(count))


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_sizes(name):
    sizes, capacity, best = AWKWARD[name]
    capacity = np.array(capacity or sizes.mean(axis=0) * 40 + 5, dtype=int)
    packs = pack(sizes, capacity)
    assert_valid(packs, sizes, capacity, len(sizes))
    assert len(packs) == best if best else len(packs) <= 1.02 * (sizes.sum(axis=0) / capacity).max() + 1
    for strategy in FixedSizeStrategy:
        planner = planner_for(sizes, strategy, 16)
        plans = [planner.shuffled(seed) for seed in range(3)]
        assert len({plan.num_batches for plan in plans}) == 1
        assert len({plan.ids.tobytes() for plan in plans}) == 3
        for plan in plans:
            assert_valid(plan.batches(), sizes, planner.budget.capacity, 15)


@given(tables, st.sampled_from(FixedSizeStrategy), st.booleans(), st.data())
def test_a_fitted_budget_is_met_in_every_epoch(sizes, strategy, shuffle, data):
    given = data.draw(st.sampled_from([{}, {0: int(sizes[:, 0].max()) + 9}]))
    planner = planner_for(sizes, strategy, None if given else data.draw(st.integers(2, 12)), given, shuffle)
    plans = [planner.shuffled(seed) for seed in range(5)] if shuffle else [planner.in_order(np.arange(len(sizes)))]
    for plan in plans:
        assert plan.num_batches == plans[0].num_batches
        assert_valid(plan.batches(), sizes, planner.budget.capacity, planner.budget.slots)


def test_a_reshuffle_is_valid_and_new():
    sizes, capacity = heavy_tailed(400), np.array([700, 1400])
    packs = pack(sizes, capacity)
    plan = Dealer(sizes, capacity, 400).reshuffle(Plan.of_counts(np.concatenate(packs), [*map(len, packs)]), 0, 1)
    assert_valid(plan.batches(), sizes, capacity, 400)
    assert not {frozenset(ids) for ids in packs} & {frozenset(ids) for ids in plan.batches()}


@pytest.mark.parametrize("strategy", FixedSizeStrategy)
def test_graphs_meet_again_no_more_than_by_chance(strategy):
    planner = planner_for(heavy_tailed(3000), strategy, 32)
    together = []
    for seed in range(2):
        plan = planner.shuffled(seed)
        together.append({pair for ids in plan.batches() for pair in itertools.combinations(sorted(ids), 2)})
    chance = len(together[0]) * len(together[1]) / (3000 * 2999 / 2)
    assert len(together[0] & together[1]) <= 1.2 * chance


@pytest.mark.parametrize("strategy", [FixedSizeStrategy.PadToMax, FixedSizeStrategy.StreamPack])
@pytest.mark.parametrize("count", [621, 623, 630, 645])
def test_the_short_batch_has_ordinary_graphs(strategy, count):
    sizes = heavy_tailed(count)
    planner = planner_for(sizes, strategy, 32)
    last = np.concatenate([planner.shuffled(seed).batches()[-1] for seed in range(600)])
    np.testing.assert_allclose(sizes[last].mean(axis=0), sizes.mean(axis=0), rtol=0.1)


@given(st.lists(st.integers(1, 5), max_size=12), st.integers(1, 4), st.integers(1, 4))
def test_steps_are_whole_and_leave_no_batch_empty(counts, repeats, ranks):
    plan = Plan.of_counts(np.arange(sum(counts)), counts)
    steps = whole_steps(plan, repeats * ranks, drop_last=False)
    assert steps.num_batches == -(-len(counts) // (repeats * ranks)) * repeats * ranks
    assert set(plan.bounds) <= set(steps.bounds)
    assert (steps.counts > 0).sum() == min(steps.num_batches, sum(counts))
    shares = [share_of(steps, rank, ranks, repeats) for rank in range(ranks)]
    assert {share.num_batches for share in shares} == {steps.num_batches // ranks}
    assert sorted(np.concatenate([share.ids for share in shares])) == list(range(sum(counts)))


def test_the_published_record_is_beaten():
    with np.load(public_file("hist_molhiv_train")) as file:
        sizes = np.repeat(np.stack([file["num_nodes"], file["num_edges"]], axis=1), file["count"], axis=0)
    packs = pack(sizes, (222, 502))
    assert_valid(packs, sizes.astype(int), (222, 502), len(sizes))
    assert len(packs) <= 3750


@pytest.mark.parametrize(
    ("sizes", "capacity", "error", "message"),
    [
        ([3, 11], 10, OverSizeError, "item 1 has size 11 on axis 0"),
        ([[1, 2]], 10, ValueError, "sizes has shape"),
        ([1.5], 10, ValueError, "sizes must hold integers"),
        ([-1], 10, ValueError, "sizes must lie between"),
        ([1], 2**41, ValueError, "capacity must lie between"),
    ],
)
def test_bad_input_to_pack(sizes, capacity, error, message):
    with pytest.raises(error, match=message):
        pack(sizes, capacity)


def test_nothing_to_pack():
    assert pack([], (5, 5)) == []
