"""`make_static`."""

from __future__ import annotations

import copy
import random
from functools import partial
from typing import Any

from torch.nn import Module
from torch.nn.parameter import is_lazy
from torch_geometric.data.data import BaseData

from ...assembly.micro import micro_batches
from ...sources.nested.tensors import map_tensors
from ..checks.compare import Comparison, compare, draws_indices
from ..masks import masked_form
from ..rules.bounds import bounds_of
from ..rules.dense import LENGTH
from ..rules.operations import SELECT
from ..rules.scope import BEYOND, BOUND, LONGEST, Settings
from ..sandbox import duplicate, repeatable
from ..stretch import layout_of, stretch, with_self_loop
from .calling import Forward, default_forward
from .catalog import Keep, Refusal, conversions
from .probe import probe
from .static import Conversion, Recipe, build, original_of, unpadded_of


def make_static(
    model: Module, example: BaseData, forward: Forward | None = None, *, keep: Keep = (), check: bool = True
) -> Any:
    """A model that gives, on the real rows of a padded batch, what `model` gives on the unpadded batch.

    It shares the parameters, buffers and mode of `model`, and has the same `state_dict`. Call it as
    `static(batch)`, or as `static(x, edge_index, ..., masks=batch)`. Its shapes are static, unless a layer such as
    top-k pooling has no static form. `docs/layers.md` lists PyG's layers.

    Args:
        model: The model, which is left as it is.
        example: A padded batch, on the model's device. The result works for any budget.
        forward: `forward(model, batch)` calls the model. By default it gets the batch, or the batch's
            attributes that its required arguments name, and `batch` and `edge_type` if it takes them.
        keep: Layers, or classes of layers, that padding cannot affect and that are to stay as they are.
        check: Whether to hold the result to `model` on the example. Only a model that draws random indices, and so
            never gives the same result twice, needs `False`.

    Raises:
        ValueError: Padding would change the outputs, the gradients or the buffers. It names the layer.

    Examples:
        >>> import torch
        >>> from torch_geometric.datasets import FakeDataset
        >>> from torch_geometric.nn import GIN
        >>> from fixedbatch import FixedSizeDataLoader, unpad
        >>> from fixedbatch.nn import make_static
        >>> graphs = FakeDataset(100, avg_num_nodes=12, avg_degree=2, num_channels=3)
        >>> model, batch = GIN(3, 8, 2, norm="batch_norm"), next(iter(FixedSizeDataLoader(graphs, batch_size=32)))
        >>> out = make_static(model, batch)(batch.x, batch.edge_index, masks=batch)
        >>> real = unpad(batch)
        >>> torch.allclose(out[batch.nodes_mask], model(real.x, real.edge_index), atol=1e-4)
        True
    """
    if not isinstance(model, Module):
        raise TypeError(f"model must be a torch.nn.Module, but is a {type(model).__name__}.")
    layout_of(example)
    model, example = original_of(model), micro_batches(example)[0]
    mixins, called = conversions(model, keep), forward or default_forward(model, example)
    recipe = _find_recipe(_materialized(model, example, called, mixins), example, called, mixins, check)
    settings = recipe.settings._replace(length=BOUND) if recipe.settings.length == BEYOND else recipe.settings
    return build(model, recipe._replace(settings=settings, forward=None if recipe.takes_batch else forward))


def _materialized(model: Module, example: BaseData, forward: Forward, mixins: dict[str, tuple[type, ...]]) -> Module:
    """`model`, or a copy that has run once if it has lazy parameters, since a run fills them in for good."""
    if not any(map(is_lazy, [*model.parameters(), *model.buffers()])):
        return model
    with repeatable(model):
        random.seed()  # PyG names the code of a copied `Sequential` at random, and reuses code by its name.
        model = copy.deepcopy(model)
        plain = build(model, Recipe(dict.fromkeys(mixins, Conversion()), Settings(), True, None))
        forward(unpadded_of(plain), map_tensors(example, duplicate))
    return model


def _find_recipe(
    model: Module, example: BaseData, forward: Forward, mixins: dict[str, tuple[type, ...]], check: bool
) -> Recipe:
    """The most static recipe that is exact. A rule that changes what the model computes is switched off."""
    tensors = [tensor for tensor in (*model.parameters(), *model.buffers()) if not is_lazy(tensor)]
    stretched = partial(stretch, taken={size for tensor in tensors for size in tensor.shape})
    used: set[str] = set()

    def hardened() -> BaseData:
        """A graph's own self-loop shows whether moving it is as good as removing it."""
        return with_self_loop(example) if SELECT in used else example

    for select, length in ((True, BEYOND), (False, BEYOND), (True, LONGEST), (False, LONGEST)):
        if (not select and SELECT not in used) or (length == LONGEST and LENGTH not in used):
            continue
        try:
            settings = Settings(select, length, bounds=bounds_of(example))
            recipe, modes = probe(model, *stretched(hardened()), forward, mixins, settings, used)
            if check and example.graphs_mask.any():
                hard = hardened()
                _insist_on_agreement(build(model, recipe), forward, modes, (hard, stretched(hard)[0]), example)
            return recipe
        except Exception as error:
            failure = error
    raise failure


def _insist_on_agreement(
    static: Module, forward: Forward, modes: list[bool], hard: tuple[BaseData, BaseData], example: BaseData
) -> None:
    """`hard` is a batch and its stretched form. Where that gives no finite values, the example itself decides."""
    found: list[Comparison] = []
    with masked_form():
        for training in modes:
            result = compare(static, forward, *hard, training)
            if result.not_finite or result.failure:
                result = compare(static, forward, example, example, training)
            found.append(result)
            if result.mismatch or result.not_finite:
                raise Refusal(_refusal(static, forward, example, training, result))
    # One mode may well fail on the example alone, as when a batch norm is to train on its one graph.
    if all(result.failure for result in found):
        raise Refusal(
            f"The model raises {found[0].failure!r} on the example without its padding, so there is nothing to hold "
            "the static model to.\nMake it run on unpad(example), or pass check=False."
        ) from found[0].failure


def _refusal(static: Module, forward: Forward, example: BaseData, training: bool, result: Comparison) -> str:
    text = f"Padding changes what this model computes.\n{result.not_finite or result.mismatch}"
    if draws_indices(static, forward, example, training):
        text += "\nIt also draws random indices, which cannot be compared. If they spare the padding, pass check=False."
    return text
