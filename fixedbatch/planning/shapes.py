"""A few shapes in place of one: choosing the smaller ones, and which batch gets which."""

from __future__ import annotations

import itertools
from typing import Callable, Sequence

import numpy as np

from .packers.dealing import Dealer, Shuffler, Tiers
from .plan import Plan, running_total, totals
from .rng import new_state, permutation

#: More shapes would cost more in compilation than they could save.
MAX_SHAPES = 8


def smallest_fitting(loads: np.ndarray, capacities: np.ndarray) -> np.ndarray:
    """For each row of `loads`, the number of the first shape that holds it, or else of the last."""
    fits = np.asarray((loads[:, None] <= capacities).all(axis=2))
    fits[:, -1] = True
    return fits.argmax(axis=1)


def with_shapes(plan: Plan, needs: np.ndarray, group: int) -> Plan:
    """Give all batches of a step the largest shape that any of them `needs`."""
    return plan._replace(shapes=np.repeat(needs.reshape(-1, group).max(axis=1, initial=0), group))


def sort_steps(plan: Plan, needs: np.ndarray, group: int, seed: int) -> Plan:
    """Put batches of one shape into one step, and the steps into a random order. The last stays the last."""
    body = (plan.num_batches - 1) // group * group
    order = np.argsort(-needs[:-1], kind="stable")
    order[:body] = order[:body].reshape(-1, group)[permutation(body // group, new_state(seed))].ravel()
    order = np.append(order, plan.num_batches - 1)
    counts = plan.counts[order]
    places = np.repeat(plan.bounds[order] - running_total(counts)[:-1], counts) + np.arange(len(plan.ids))
    return Plan(plan.ids[places], running_total(counts), plan.skipped)


def small_company(sizes: np.ndarray, slots: int) -> np.ndarray:
    """The rows of the other graphs in a full batch, if they are picked from the smallest quarter."""
    pool = min(len(sizes) - 1, max(len(sizes) // 4, slots))
    return np.array([np.partition(column, pool)[: max(pool, 1)].mean() for column in sizes.T]) * (slots - 1)


def tiered(sizes: np.ndarray, capacities: np.ndarray, slots: int, seed: int) -> Shuffler | None:
    """What deals batches of exactly `slots` graphs into several shapes, with few of the larger; `None` if nothing.

    A graph that the smaller shapes cannot hold, even in small company, gets a batch of a larger shape. Further
    batches are promoted until swaps make all fit.
    """
    batches, tail = -(-len(sizes) // slots), len(sizes) % slots
    body, need = batches - (tail > 0), smallest_fitting(sizes + small_company(sizes, slots), capacities)
    heads = np.argsort(-need, kind="stable")[: min(np.count_nonzero(need), body)]
    tiers = np.append(need[heads], np.zeros(body - len(heads), dtype=np.int64))
    total, margin = totals(sizes) * (body * slots / len(sizes)), 0.003
    while (tiers < len(capacities) - 1).any():
        tiers = _promoted(tiers, capacities, total * (1 + margin))
        handicap = capacities[-1] - capacities[np.append(tiers, np.zeros(batches - body, dtype=np.int64))]
        dealer = Dealer(sizes, capacities[-1], slots, Tiers(heads, handicap))
        deal = dealer.deal(batches, tail, seed)
        if deal.fits:
            return Shuffler(dealer, deal.plan, tail)
        margin = max(2 * margin, (capacities[tiers].sum(axis=0) / np.maximum(total, 1)).min() - 1 + margin)
        if margin > 100:
            break
    return None


def _promoted(tiers: np.ndarray, capacities: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Raise the fewest of the lowest tiers by one, until the batches together have room for `total`."""
    tiers = tiers.copy()
    for tier in range(len(capacities) - 1):
        lacking, gain = total - capacities[tiers].sum(axis=0), capacities[tier + 1] - capacities[tier]
        count = int(np.ceil((lacking / np.maximum(gain, 0.5)).max(initial=0)))
        tiers[np.flatnonzero(tiers == tier)[:count]] += 1
    return tiers


def ladder(low: np.ndarray, top: np.ndarray, rungs: int) -> list[np.ndarray]:
    """Capacities from `low` up to just below `top`, in the proportions of `low`, and closer together at the start."""
    reach = max(float((top / np.maximum(low, 1e-9)).max(initial=1)), 1.0)
    scales = reach ** (np.linspace(0, 1, rungs, endpoint=False) ** 1.5)
    return [np.minimum(np.ceil(low * scale).astype(np.int64), top) for scale in scales]


def descend(rungs: int, count: int, cost: Callable[[tuple[int, ...]], float]) -> tuple[int, ...]:
    """Up to `count` rungs of low cost, found by adding the best one, and then moving each in turn."""
    known: dict[tuple[int, ...], float] = {}

    def priced(choice: tuple[int, ...]) -> float:
        if choice not in known:
            known[choice] = cost(choice) * (1 + 0.005 * len(choice))  # A shape must earn its compilation.
        return known[choice]

    best: tuple[int, ...] = ()
    for _ in range(count + 3):
        kept = [best] * (len(best) < count) + list(itertools.combinations(best, max(len(best) - 1, 0)))
        best = min([best, *(tuple(sorted({*some, rung})) for some in kept for rung in range(rungs))], key=priced)
    return best


def shapes_for_loads(loads: np.ndarray, top: np.ndarray, count: int, power: int = 1) -> list[np.ndarray]:
    """Up to `count` capacities below `top` that waste the least on given batches, where rows cost their `power`."""
    scale = np.maximum(top, 1)
    rising = np.maximum.accumulate(loads[np.argsort((loads / scale).max(axis=1, initial=0))])
    marks = np.unique(np.append(np.linspace(0, len(loads) - 1, 24), len(loads) - np.geomspace(1, len(loads), 16)))
    rungs = np.unique(rising[marks.astype(np.int64).clip(0)], axis=0)

    def cost(choice: tuple[int, ...]) -> float:
        capacities = np.array([*rungs[list(choice)], top])
        return float(((capacities / scale) ** power)[smallest_fitting(loads, capacities)].sum())

    return list(rungs[list(descend(len(rungs), count, cost))]) if len(loads) else []


def shapes_for_dealing(sizes: np.ndarray, top: np.ndarray, slots: int, count: int, seed: int) -> list[np.ndarray]:
    """Up to `count` capacities below `top` for shuffled batches of exactly `slots` graphs."""
    sizes = sizes[permutation(len(sizes), new_state(seed))[:20_000]]
    total, batches, mean = np.maximum(totals(sizes), 1), len(sizes) / slots, sizes.mean(axis=0)
    rungs, accompanied = ladder(0.7 * slots * mean, top, 40), sizes + small_company(sizes, slots)
    too_large = [min(np.count_nonzero((accompanied > rung).any(axis=1)), batches) for rung in rungs]

    def estimate(choice: Sequence[int]) -> float:
        capacities = np.array([*(rungs[at] for at in choice), top])
        counts = -np.diff([batches, *(too_large[at] for at in choice), 0])
        rows = (counts @ capacities / total).max()
        # Rows that only a large graph can use do not make up for a smallest shape that is too tight.
        usable = np.minimum(capacities[1:], 0.75 * capacities[1:] + 0.25 * capacities[:-1])
        lacking = (1.003 - (counts[0] * capacities[0] + counts[1:] @ usable) / total).max()
        return float(rows + 1.5 * max(lacking, 0) + 0.02 * (1 - counts[0] / batches))

    def measured(capacities: list[np.ndarray]) -> float:
        every = np.array([*capacities, top])
        shuffler = tiered(sizes, every, slots, seed)
        if shuffler is None:
            return np.inf
        return float((every[smallest_fitting(shuffler.proof.loads(sizes), every)].sum(axis=0) / total).max())

    chosen = [rungs[at] for at in descend(len(rungs), count, estimate)]
    cost = measured(chosen) if chosen else 0
    ways = [np.ones(len(top)), *(np.eye(len(top)) if len(top) <= 3 else ())]
    for step in (0.15, 0.06, 0.025):  # The estimate is rough, so real deals decide among its neighbours.
        for at, way, sign in itertools.product(range(len(chosen)), ways[: 1 if step > 0.1 else None], (-1, 1)):
            for _ in range(4 if cost > 1.02 else 0):
                low, high = chosen[at - 1] if at else 1, [*chosen, top][at + 1]
                moved = np.clip(np.ceil(chosen[at] * (1 + way * sign * step)), low, high).astype(np.int64)
                trial = [*chosen[:at], moved, *chosen[at + 1 :]]
                if (now := measured(trial)) >= cost - 0.002:
                    break
                chosen, cost = trial, now
    return chosen
