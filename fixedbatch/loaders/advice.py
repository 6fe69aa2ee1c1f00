"""Finding options that would fill a loader's batches better, by trying them."""

from __future__ import annotations

import numpy as np

from ..errors import OverSizeError
from ..options import FixedSizeOptions
from ..planning.fitting import fit_budget
from ..planning.planner import PROOF_SEED, Planner
from ..planning.report import GOOD_FILL, Report, fills
from ..planning.strategies import FixedSizeStrategy
from ..schema.axes import NODE
from ..sources.indexed import Source
from ..sources.sizing import demand_of
from .order import Order


def suggest(report: Report, source: Source, planner: Planner, order: Order) -> str | None:
    """The first of a few changes that fills batches well, or else the best, if it is a gain."""
    budget, strategy = planner.budget, planner.strategy
    best, text = min(list(report.fill.values())[:-1], default=1.0), None
    if best >= GOOD_FILL or order.batch_sampler is not None or source.schema is None:
        return None
    nodes = {at: int(budget.rows[at]) for at, axis in enumerate(budget.axes) if axis.kind == NODE}
    packer = FixedSizeStrategy.BinPack
    candidates: list[tuple[FixedSizeStrategy, int | None, dict[int, int]]]
    candidates = [(strategy, budget.num_graphs, {}), (packer, budget.num_graphs, {})]
    if nodes:  # Whoever chose a packer has most likely a node budget to keep.
        candidates.insert(2 if strategy is FixedSizeStrategy.PadToMax else 0, (packer, None, nodes))
    for choice, num_graphs, given in candidates:
        demand = demand_of(source, choice, order.shuffle, order.sampler is not None)
        try:
            better = fit_budget(budget.axes, [demand], num_graphs, given, 1)
        except OverSizeError:
            continue
        trial = Planner(source.sizes, better, choice)
        plan = trial.shuffled(PROOF_SEED) if order.shuffle else trial.in_order(np.arange(len(source.sizes)))
        fill = fills(np.column_stack([plan.loads(source.sizes), plan.counts]), better, choice)[:-1].min()
        if fill > best + 0.01:
            options = FixedSizeOptions.from_budget(source.schema, better)
            change = "" if choice is strategy else f", fixed_size_strategy={choice}"
            best, text = fill, f"fixed_size_options={options!r}{change} ({fill:.1%} full)"
        if best >= GOOD_FILL:
            break
    return text
