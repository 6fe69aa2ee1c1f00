"""`check_model`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterable

import torch
from torch.nn import Module
from torch_geometric.data.data import BaseData

from ..convert.calling import Forward, default_forward
from ..convert.catalog import is_static
from ..convert.static import original_of, recipe_of
from ..samples import sample_batches
from ..sandbox import repeatable, sandbox, set_mode
from ..shapes import find_dynamic_shape
from .compare import QUANTITIES, TOLERANCES, compare
from .trial import call


@dataclass
class ModelCheck:
    """What `check_model` found. Print it.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from torch_geometric.nn import GraphSAGE
        >>> from fixedbatch import FixedSizeDataLoader
        >>> from fixedbatch.nn import check_model
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> found = check_model(GraphSAGE(3, 8, 2), FixedSizeDataLoader(graphs, batch_size=32))
        >>> found.ok, found.mismatch, found.not_finite, found.dynamic_shape
        (True, None, None, None)
    """

    batches: int
    #: The largest relative difference of the outputs, the gradients and the buffers.
    differences: dict[str, float] = field(default_factory=lambda: dict.fromkeys(QUANTITIES, 0.0))
    tolerance: float = TOLERANCES[torch.float64]
    #: Each is `None`, or names the first layer or line at fault, and the fix.
    mismatch: str | None = None
    not_finite: str | None = None
    dynamic_shape: str | None = None

    @property
    def ok(self) -> bool:
        return not (self.mismatch or self.not_finite or self.dynamic_shape)

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        lines = [f"{'OK' if self.ok else 'FAILED'}: {self.batches} batches, in training and in evaluation"]
        for name, difference in self.differences.items():
            lines.append(f"  {name:<10} {'agree' if difference <= self.tolerance else 'differ'} ({difference:.1e})")
        lines.append(f"  {'values':<10} {'not all finite' if self.not_finite else 'finite'}")
        lines.append(f"  {'shapes':<10} {'depend on the data' if self.dynamic_shape else 'static'}")
        return "\n".join([*lines, *filter(None, (self.mismatch, self.not_finite, self.dynamic_shape))])


def check_model(model: Module, loader: Iterable[BaseData], forward: Forward | None = None) -> ModelCheck:
    """Find out whether padding changes what a model computes, and whether its shapes are static.

    A few batches, the most padded among them, are run padded and unpadded, in training and in evaluation. A static
    model is held against its original. The model, the loader's position and the random state are left alone.

    Args:
        model: Any model. Batches are moved to its device.
        loader: A fixed-size loader, or a list of padded batches.
        forward: `forward(model, batch)` calls the model, as for `make_static`. It may return a loss.

    Examples:
        >>> from torch_geometric.datasets import FakeDataset
        >>> from torch_geometric.nn import GIN
        >>> from fixedbatch import FixedSizeDataLoader
        >>> from fixedbatch.nn import check_model
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> check_model(GIN(3, 8, 2, norm="batch_norm"), FixedSizeDataLoader(graphs, batch_size=32)).ok
        False
    """
    batches = sample_batches(loader)
    for parameter in list(model.parameters())[:1]:
        batches = [batch.to(parameter.device) for batch in batches]
    if forward is None and is_static(model):
        forward = recipe_of(model).forward
    forward = forward or default_forward(original_of(model), batches[0])
    result = ModelCheck(len(batches))
    for training in (True, False):
        for batch in batches:
            _enter(result, model, forward, batch, training)
        if result.dynamic_shape is None:
            with repeatable(model), sandbox([model]):
                set_mode(model, training)
                result.dynamic_shape = find_dynamic_shape(call, model, forward, batches[0])
    return result


def _enter(result: ModelCheck, model: Module, forward: Forward, batch: BaseData, training: bool) -> None:
    """Finiteness is judged in the model's dtype; agreement in `float64`, if the model allows."""
    own = compare(model, forward, batch, batch, training, own_dtype=True)
    found = compare(model, forward, batch, batch, training)
    if found.failure:
        raise found.failure
    result.not_finite = result.not_finite or own.not_finite
    result.tolerance = max(result.tolerance, found.tolerance)
    result.differences = {name: max(found.differences[name], result.differences[name]) for name in QUANTITIES}
    if not result.not_finite:
        result.mismatch = result.mismatch or found.mismatch or found.not_finite
