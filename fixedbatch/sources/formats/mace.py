"""MACE's `AtomicData`, which derives from its own copy of an old PyG."""

from __future__ import annotations

import sys
from functools import lru_cache
from typing import Any

from ...schema.axes import NODE
from .format import GraphFormat

_MODULE = "mace.tools.torch_geometric"


def _read(sample: Any) -> dict[str, object]:
    held = {key: value for key, value in vars(sample).items() if value is not None}
    if "__num_nodes__" in held:
        held["num_nodes"] = held.pop("__num_nodes__")
    return held


def _write(values: dict[str, Any]) -> object:
    blank = _blank()
    batch = object.__new__(type(blank))
    batch.__dict__ = {**vars(blank), **values}
    vars(batch)["__num_nodes__"] = vars(batch).pop("num_nodes", None)
    return batch


@lru_cache(maxsize=None)
def _blank() -> object:
    return sys.modules[_MODULE].Batch()


CLASS = f"{_MODULE}.Data"
FORMAT = GraphFormat(
    _read,
    _write,
    axes=dict.fromkeys(("magmom", "magforces", "density_coefficients"), NODE),
    collate=lambda samples: sys.modules[_MODULE].Batch.from_data_list(samples),
    name="mace",
)
