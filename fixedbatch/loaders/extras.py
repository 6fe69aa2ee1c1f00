"""What every loader offers beside iteration."""

from __future__ import annotations

import warnings
from typing import Any, Callable, Iterator

import torch

from ..errors import OverSizeWarning, whole_number
from ..sources.nested.tensors import bytes_of
from ..sources.nested.tree import map_fields
from ..sources.scan import graphs_of, is_indexed, length_of, progress
from ..sources.views import unwrap, view


class Extras:
    dataset: Any
    #: How many batches `limit_mem_size` left out of the latest pass.
    num_left_out = 0

    def __call__(
        self,
        device: Any = None,
        f: Callable[[Any], Any] | None = None,
        send_to_device_before_apply: bool = True,
        limit_mem_size: int | None = None,
    ) -> Iterator[Any]:
        """Iterate, with each batch moved to `device` and passed through `f`, in the order that you choose.

        Batches of more than `limit_mem_size` bytes are left out, counted in `num_left_out`, and warned of.
        """
        limit = limit_mem_size if limit_mem_size is None else whole_number("limit_mem_size", limit_mem_size, 0)

        def move(batch: Any) -> Any:
            return map_fields(batch, lambda field: field.to(device) if hasattr(field, "to") else field)

        steps = [step for step in (device is not None and move, f) if step]
        self.num_left_out = 0
        for batch in self:  # type: ignore[attr-defined]
            if limit is not None and bytes_of(batch) > limit:
                self.num_left_out += 1
                if self.num_left_out == 1:
                    message = f"A batch of {bytes_of(batch):,} bytes is over limit_mem_size={limit:,}, and is left out."
                    warnings.warn(f"{message} loader.num_left_out counts them.", OverSizeWarning, stacklevel=2)
                continue
            for step in steps if send_to_device_before_apply else reversed(steps):
                batch = step(batch)
            yield batch

    def first(self, *args: Any, **kwargs: Any) -> Any:
        """The first batch of a new pass. It takes the arguments that calling the loader does."""
        for batch in self(*args, **kwargs):
            return batch
        raise IndexError("The loader has no batches, so it has no first.")

    def mem_sizes(self) -> torch.Tensor:
        """The bytes in the tensors of each graph, or of each sample, of the dataset."""
        dataset = getattr(self.dataset, "__wrapped__", self.dataset)
        columns = view(unwrap(dataset), (), {}) if is_indexed(dataset) and len(dataset) else None
        if columns is not None:
            return torch.from_numpy(columns.bytes())
        samples = progress(graphs_of(dataset), length_of(dataset), "Measuring", None)
        return torch.tensor(list(map(bytes_of, samples)), dtype=torch.int64)
