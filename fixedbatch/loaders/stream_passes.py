"""A loader's passes over a stream: their budget, their length and how far they have come."""

from __future__ import annotations

from typing import Any, Callable, Iterator

from ..assembly.batch import Losses
from ..assembly.padder import Style
from ..options import FixedSizeOptions
from ..planning.budget import Budget
from ..planning.report import Report
from ..planning.strategies import FixedSizeStrategy, OverSizeStrategy
from ..sources.scan import length_of
from .collater import GraphPadder
from .ledger import Ledger
from .resume import check_state, make_state
from .stream import BatchStream


def fit_stream(dataset: Any, num_graphs: int, strategy: FixedSizeStrategy, **keys: Any) -> FixedSizeOptions:
    if length_of(dataset) is None or isinstance(dataset, Iterator):
        raise ValueError(
            "A budget cannot be derived from a stream that may be endless or readable only once.\nPass "
            "fixed_size_options, such as FixedSizeOptions.from_dataset(dataset, batch_size, sample_limit=1000)."
        )
    return FixedSizeOptions.fit(dataset, num_graphs, strategy=strategy, **keys)


class StreamPasses:
    """With `scanned`, the stream has been read once already, for its budget."""

    def __init__(
        self,
        dataset: Any,
        padder: GraphPadder,
        strategy: FixedSizeStrategy,
        drop_last: bool,
        workers: int,
        scanned: bool,
    ) -> None:
        self.stream = BatchStream(dataset, padder, strategy, drop_last)
        self._options, self._strategy, self._drop_last = padder.options, strategy, drop_last
        self._style: Style = padder.style
        self._workers, self._scanned, self._ledger = workers, scanned, Ledger()
        self._position = self._resume_at = 0

    def count(self) -> int:
        steady = self._strategy is FixedSizeStrategy.PadToMax and self._workers <= 1
        if not steady or self._style.over_size is OverSizeStrategy.Skip:
            raise TypeError("The number of batches in this stream is known only once it has been read.")
        step = (self._options.num_graphs - 1) * self._style.repeats
        return (len(self.stream) + (step - 1) * (not self._drop_last)) // step

    def batches(self, items: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """One pass. `items` starts torch's iterator over `stream`."""
        self._ledger.open(observe=True)
        done, self._position, self._resume_at = self._resume_at, 0, 0
        for item in items():
            if isinstance(item, Losses):
                self._ledger.lose(item)
                continue
            self._ledger.enter(item)
            if self._workers > 1:
                self._ledger.check_alike()
            self._position += 1
            if self._position > done:
                yield item
        count, self._position = self._position, 0
        if 0 < done == count:  # The state was saved after the last batch.
            yield from self.batches(items)
        if count == 0 and self._scanned and not self._drop_last:
            raise RuntimeError(
                "The stream is empty after the scan for a budget, so it can be read only once.\n"
                "Make it anew, and pass fixed_size_options."
            )

    def state(self) -> dict[str, Any]:
        return make_state(self._setting(), 0, 0, self._resume_at or self._position)

    def load(self, state: dict[str, Any]) -> None:
        check_state(state, self._setting())
        self._resume_at = state["position"]

    def report(self) -> Report:
        """Workers keep the schema to themselves, but each batch knows its own budget."""
        budgets = [extents.layout.budget for step in list(self._ledger.seen)[-1:] for extents in step]
        axes, rows = [axis for each in budgets for axis in each.axes], [n for each in budgets for n in each.rows]
        return self._ledger.report_of_batches(Budget(axes, rows, self._options.num_graphs), self._strategy)

    def _setting(self) -> dict[str, Any]:
        return {
            "order": "streamed",
            "fixed_size_strategy": self._strategy.name,
            "num_workers": self._workers,
            "number of micro-batches": self._style.repeats,
            **{name: repr(getattr(self._options, name)) for name in ("num_nodes", "num_edges", "num_graphs")},
        }
