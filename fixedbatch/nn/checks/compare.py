"""One batch, padded and unpadded: how far the results differ, and which layer is to blame."""

from __future__ import annotations

import math
import re
import warnings
from contextlib import suppress
from functools import partial
from traceback import FrameSummary
from typing import Callable, Iterable, Mapping, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module
from torch_geometric.data.data import BaseData

from ...assembly.layout import GRAPH_IDS, MASK
from ...assembly.unpad import unpad
from ...schema import pyg
from ..convert.calling import Forward
from ..convert.catalog import is_norm, is_static
from ..shapes import users_frame
from ..stretch import layout_of
from .trial import Trial, run

QUANTITIES = ("outputs", "gradients", "buffers")
#: The relative difference that rounding explains, by the dtype of the comparison.
TOLERANCES = {torch.float64: 1e-6, torch.float32: 5e-3, torch.float16: 5e-2, torch.bfloat16: 2e-1}
_OWN_CODE = (
    "Look for a mean, softmax or attention over all rows, or a count taken from a shape, and give it the batch's "
    "mask: write x.mean(0) as fixedbatch.nn.masked_mean(x, batch.nodes_mask, dim=0), and use the masked losses."
)


class Comparison(NamedTuple):
    differences: Mapping[str, float] = {}
    tolerance: float = TOLERANCES[torch.float64]
    mismatch: str | None = None
    not_finite: str | None = None
    #: What the model raised on the unpadded batch, so that nothing could be compared.
    failure: Exception | None = None


class RealRows:
    """Cuts a tensor of a padded run to the rows that its twin of the unpadded run has."""

    def __init__(self, batch: BaseData) -> None:
        #: By a dimension's padded and unpadded length, the real rows where they do not come first.
        self.rows: dict[tuple[int, int], Tensor] = {}
        stores = pyg.attributes(batch)
        for key, held in stores.items():
            nodes = stores.get(key[-1] if isinstance(key, tuple) else key, {}).get("nodes_mask")
            if "edge_index" in held and "edges_mask" in held and nodes is not None and not held["edge_index"].is_sparse:
                # Attention weights run along the edges, less the graphs' own self-loops, and one loop for each node.
                real, apart = held["edges_mask"], held["edge_index"][0] != held["edge_index"][1]
                for edges in (real, real & apart, real[apart]):
                    kept = torch.cat([edges, nodes])
                    self.rows[len(kept), int(kept.sum())] = kept.nonzero()[:, 0]

    def of(self, padded: Tensor, real: Tensor) -> Tensor:
        for dim, (ours, theirs) in enumerate(zip(padded.shape, real.shape) if padded.dim() == real.dim() else ()):
            rows = self.rows.get((ours, theirs))
            padded = padded.narrow(dim, 0, min(ours, theirs)) if rows is None else padded.index_select(dim, rows)
        return padded

    def each(self, reals: list[Tensor], padded: list[Tensor]) -> list[Tensor]:
        return list(map(self.of, padded, reals)) if len(padded) == len(reals) else padded


def compare(
    model: Module, forward: Forward, source: BaseData, batch: BaseData, training: bool, own_dtype: bool = False
) -> Comparison:
    """Run on `batch` and on the real graphs of `source`, in `float64` unless the model refuses or `own_dtype`."""
    plain, rows, attempt = unpadded_with_masks(source), RealRows(batch), partial(run, model, forward, training=training)
    for dtype in (None,) if own_dtype else (torch.float64, None):
        try:
            real = attempt(plain, dtype=dtype)
        except Exception as error:  # The model fixes its own dtype, or the device lacks this one.
            failure = error
            continue
        again = partial(attempt, batch, dtype=dtype, cut=partial(rows.each, real.outputs))
        padded = again()
        break
    else:
        return Comparison(failure=failure)
    if not real.outputs:
        raise TypeError(
            "The model's output holds no tensor, so there is nothing to compare.\nReturn one from forward=."
        )

    # A result in less precision than was asked for has been through it.
    dtypes = [dtype or torch.float32, *(y.dtype for y in real.outputs)]
    tolerance = max(TOLERANCES.get(each, 0.0) for each in dtypes)
    found = {name: _difference(_values(padded, name), _values(real, name), name != "gradients") for name in QUANTITIES}
    if not all(_finite(_values(padded, name).values()) for name in QUANTITIES) and (
        own_dtype or math.inf in found.values()
    ):
        return Comparison(found, tolerance, not_finite=_blame_infinity(again(record=True), again, is_static(model)))
    if own_dtype or max(found.values()) <= tolerance:
        return Comparison(found, tolerance)
    visited = again(record=True), attempt(plain, dtype=dtype, record=True)
    return Comparison(found, tolerance, _blame_mismatch(*visited, rows, tolerance, is_static(model)))


def draws_indices(model: Module, forward: Forward, batch: BaseData, training: bool) -> bool:
    """Whether the outputs change with the seed, although noise is held constant."""
    first, second = (run(model, forward, unpadded_with_masks(batch), training, None, seed=seed) for seed in (0, 1))
    return _difference(_values(first, "outputs"), _values(second, "outputs")) > 0


def unpadded_with_masks(batch: BaseData) -> BaseData:
    """The real graphs, with masks that are all true, for a model that reads them."""
    plain = unpad(batch)
    for role, place, _, _ in layout_of(batch).outputs:
        if role in (MASK, GRAPH_IDS):
            value = pyg.stores(batch)[place.store][place.name]
            pyg.stores(plain)[place.store][place.name] = value[value if role == MASK else value >= 0]
    return plain


def _values(trial: Trial, name: str) -> Mapping[object, Tensor]:
    return dict(enumerate(trial.outputs)) if name == "outputs" else getattr(trial, name)


def _finite(tensors: Iterable[Tensor]) -> bool:
    return all(tensor.isfinite().all() for tensor in tensors)


def _difference(padded: Mapping[object, Tensor], real: Mapping[object, Tensor], apart: bool = True) -> float:
    """The largest relative difference. Unless tensors are judged `apart`, it is relative to the largest of them.

    That suits gradients, some of which are zero but for rounding.
    """
    if padded.keys() != real.keys() or any(padded[key].shape != real[key].shape for key in real):
        return math.inf
    pairs = [[t.detach().cpu().double() for t in (padded[key], real[key])] for key in real]
    errors = [float((a - b).masked_fill((a == b) | (a.isnan() & b.isnan()), 0).norm()) for a, b in pairs]
    scales = [max(float(theirs.nan_to_num(0, 0, 0).norm()), 1e-4) for _, theirs in pairs]
    ratios = [error / (scale if apart else max(scales)) for error, scale in zip(errors, scales)]
    return math.inf if any(map(math.isnan, ratios)) else max(ratios, default=0.0)


def _blame_mismatch(padded: Trial, real: Trial, rows: RealRows, tolerance: float, converted: bool) -> str:
    def agree(ours: list[Tensor], theirs: list[Tensor]) -> bool:
        return _difference(dict(enumerate(rows.each(theirs, ours))), dict(enumerate(theirs))) <= tolerance

    def comparable(tensors: list[Tensor]) -> list[Tensor]:
        """Edges may have been moved rather than removed, and what runs along them with them."""
        return [tensor for tensor in tensors if tensor.is_floating_point()][:1]

    # A converted layer may call its parts in other ways than the original, so calls are paired by name and turn.
    theirs_by_name = {visit.name: iter([v for v in real.visits if v.name == visit.name]) for visit in real.visits}
    for ours in padded.visits:
        theirs = next(theirs_by_name.get(ours.name, iter(())), None)
        if (
            theirs
            and agree(comparable(ours.inputs), comparable(theirs.inputs))
            and not agree(ours.outputs, theirs.outputs)
        ):
            pygs = type(theirs.layer).__module__.startswith("torch_geometric.")
            if not converted and (pygs or is_norm(ours.layer)):
                fix = "Convert the model with make_static."
            elif pygs:
                fix = f"If it takes batch, pass it. If it was given a function of yours, mend that.\n{_OWN_CODE}"
            else:
                fix = _OWN_CODE
            return f"{ours.label} is the first to give real rows other values when there is padding.\n{fix}"
    for name, buffer in real.buffers.items():
        if not agree([padded.buffers[name]], [buffer]):
            return f"Buffer {name!r} is the first that padding changes.\nUpdate it from real rows only."
    return f"The layers agree, so padding enters in forward=, or in the backward pass.\n{_OWN_CODE}"


def _blame_infinity(padded: Trial, again: Callable[[], Trial], converted: bool) -> str:
    fix = (
        "Give pad rows harmless inputs, with pad_values= or torch.where ahead of the operation. Use a masked loss "
        f"for NaN labels{'' if converted else ', and make_static for overflow in float16'}."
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
    key, name = next((k, n) for n in QUANTITIES for k, value in _values(padded, n).items() if not _finite([value]))
    return f"{key!r} among the {name} is the first that is not finite.\n{fix}"
