"""`check_model`."""

from __future__ import annotations

import math
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from traceback import FrameSummary
from typing import Any, Iterable, Mapping

import torch
from torch import Tensor
from torch.nn import Module

from ..assembly.layout import GRAPH_IDS, MASK
from ..assembly.unpad import unpad
from ..schema import pyg
from .calling import Forward, default_forward
from .catalog import is_norm, is_static
from .probe import repeatable
from .samples import sample_batches
from .sandbox import sandbox
from .shapes import find_dynamic_shape, users_frame
from .static import original_of
from .stretch import layout_of
from .trial import Trial, call, head, run, set_mode

_QUANTITIES = ("outputs", "gradients", "buffers")
#: The relative difference that rounding explains, by the dtype of the comparison.
_TOLERANCES = {torch.float64: 1e-6, torch.float32: 5e-3, torch.float16: 5e-2, torch.bfloat16: 2e-1}


@dataclass
class ModelCheck:
    """What `check_model` found. Print it."""

    batches: int
    #: The largest relative difference of the outputs, the gradients and the buffers.
    differences: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_QUANTITIES, 0.0))
    tolerance: float = _TOLERANCES[torch.float64]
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


def check_model(model: Module, loader: Iterable[Any], forward: Forward | None = None) -> ModelCheck:
    """Find out whether padding changes what a model computes, and whether its shapes are static.

    A few batches, the short one among them, are run padded and unpadded, in training and in evaluation. A static
    model is held against its original. The model, the loader's position and the random state are left alone.

    Args:
        model: Any model. Batches are moved to its device.
        loader: A fixed-size loader, or a list of padded batches.
        forward: `forward(model, batch)` calls the model, as for `make_static`. It may return a loss.

    Example:
        >>> from torch_geometric.nn import GIN
        >>> check_model(GIN(3, 8, 2, norm="batch_norm"), FixedSizeDataLoader(graphs, batch_size=32)).ok
        False
    """
    batches = sample_batches(loader)
    for parameter in list(model.parameters())[:1]:
        batches = [batch.to(parameter.device) for batch in batches]
    if forward is None and is_static(model):
        forward = vars(model)["_recipe"].forward
    forward = forward or default_forward(original_of(model), batches[0])
    result = ModelCheck(len(batches))
    for training in (True, False):
        for batch in batches:
            _compare(result, partial(run, model, forward, training=training), batch)
        if result.dynamic_shape is None:
            with repeatable(model), sandbox([model]):
                set_mode(model, training)
                result.dynamic_shape = find_dynamic_shape(call, model, forward, batches[0])
    return result


def _compare(result: ModelCheck, attempt: Any, batch: Any) -> None:
    """Enter one batch. Finiteness is judged in the model's dtype; agreement in `float64`, if the model allows."""
    plain = _unpadded(batch)
    real = attempt(plain, dtype=None)
    padded = attempt(batch, dtype=None, like=real)
    if not all(_finite(_values(padded, name).values()) for name in _QUANTITIES):
        result.not_finite = result.not_finite or _blame_infinity(padded, partial(attempt, batch, dtype=None, like=real))
    try:
        exact = attempt(plain, dtype=torch.float64)
        real, padded = exact, attempt(batch, dtype=torch.float64, like=exact)
    except (RuntimeError, TypeError):  # The model fixes its own dtype, or the device lacks this one.
        result.tolerance = max([_TOLERANCES[torch.float32], *(_TOLERANCES.get(y.dtype, 0) for y in real.outputs)])
    found = {name: _difference(_values(padded, name), _values(real, name), name != "gradients") for name in _QUANTITIES}
    result.differences = {name: max(found[name], result.differences[name]) for name in _QUANTITIES}
    if not (result.mismatch or result.not_finite) and max(found.values()) > result.tolerance:
        result.mismatch = _blame_mismatch(padded, real, result.tolerance)


def _unpadded(batch: Any) -> Any:
    """The real graphs, with masks that are all true, for a model that reads them."""
    plain = unpad(batch)
    for role, place, _, _ in layout_of(batch).outputs:
        if role in (MASK, GRAPH_IDS):
            value = pyg.stores(batch)[place.store][place.name]
            pyg.stores(plain)[place.store][place.name] = value[value if role == MASK else value >= 0]
    return plain


def _values(trial: Trial, name: str) -> Mapping[Any, Tensor]:
    return dict(enumerate(trial.outputs)) if name == "outputs" else getattr(trial, name)


def _finite(tensors: Iterable[Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors)


def _difference(padded: Mapping[Any, Tensor], real: Mapping[Any, Tensor], apart: bool = True) -> float:
    """The largest relative difference. Unless tensors are judged `apart`, it is relative to the largest of them.

    That suits gradients, some of which are zero but for rounding.
    """
    if padded.keys() != real.keys() or any(head(padded[key], real[key]).shape != real[key].shape for key in real):
        return math.inf
    pairs = [[t.detach().cpu().double() for t in (head(padded[key], real[key]), real[key])] for key in real]
    errors = [float((ours - theirs).masked_fill(ours == theirs, 0).norm()) for ours, theirs in pairs]
    scales = [max(float(theirs.nan_to_num(0, 0, 0).norm()), 1e-4) for _, theirs in pairs]
    ratios = [error / (scale if apart else max(scales)) for error, scale in zip(errors, scales)]
    return math.inf if any(map(math.isnan, ratios)) else max(ratios, default=0.0)


def _blame_mismatch(padded: Trial, real: Trial, tolerance: float) -> str:
    def agree(ours: list[Tensor], theirs: list[Tensor]) -> bool:
        return _difference(dict(enumerate(ours)), dict(enumerate(theirs))) <= tolerance

    own_code = (
        "Look for a mean, softmax or attention over all rows, or a count taken from a shape, and mask it: "
        "see masked_mean and the masked losses."
    )
    for ours, theirs in zip(padded.visits, real.visits):
        if ours.name == theirs.name and agree(ours.inputs, theirs.inputs) and not agree(ours.outputs, theirs.outputs):
            fix = "Convert the model with make_static." if is_norm(ours.layer) else own_code
            return f"{ours.label} is the first to give real rows other values when there is padding.\n{fix}"
    for name, buffer in real.buffers.items():
        if not agree([padded.buffers[name]], [buffer]):
            return f"Buffer {name!r} is the first that padding changes.\nUpdate it from real rows only."
    return f"The layers agree, so padding enters in forward=, or in the backward pass.\n{own_code}"


def _blame_infinity(padded: Trial, again: Any) -> str:
    fix = (
        "Give pad rows harmless inputs, with pad_values= or torch.where ahead of the operation. Use a masked loss "
        "for NaN labels, and make_static for overflow in float16."
    )
    for visit in padded.visits:
        if _finite(visit.inputs) and not _finite(visit.outputs):
            return f"{visit.label} is the first to give values that are not finite.\n{fix}"
    # Anomaly detection tells the forward line of a backward NaN only as the text of a warning.
    with warnings.catch_warnings(record=True) as caught, suppress(RuntimeError):
        warnings.simplefilter("always")
        with torch.autograd.detect_anomaly():
            again()
    lines = re.findall(r'File "(.+)", line (\d+), in (.+)', "".join(str(warning.message) for warning in caught))
    if lines:
        frames = [FrameSummary(file, int(number), name) for file, number, name in lines]
        frame = frames[users_frame(frames)]
        return f"{frame.filename}:{frame.lineno}: the gradient of this line is not finite.\n    {frame.line}\n{fix}"
    key, name = next((k, n) for n in _QUANTITIES for k, value in _values(padded, n).items() if not _finite([value]))
    return f"{key!r} among the {name} is the first that is not finite.\n{fix}"
