"""fairchem's `AtomicData`."""

from __future__ import annotations

import sys
from typing import Any

from ...schema.axes import EDGE, NODE
from .format import GraphFormat

_MODULE = "fairchem.core.datasets.atomic_data"


def _write(values: dict[str, Any]) -> object:
    values.pop("num_nodes", None)
    values["sid"] = [names[0] if names else "" for names in values.get("sid", [[]] * len(values["natoms"]))]
    if "dataset" in values:  # A model looks up each slot's task, so pad slots get one that it knows.
        values["dataset"] = [(names or values["dataset"][0] or [""])[0] for names in values["dataset"]]
    return sys.modules[_MODULE].AtomicData.from_dict(values)


def _read(sample: Any) -> dict[str, object]:
    held = sample.to_dict()
    held.update({key: [held[key]] for key in ("sid", "dataset") if isinstance(held.get(key), str)})
    return held


CLASS = f"{_MODULE}.AtomicData"
FORMAT = GraphFormat(
    _read,
    _write,
    counts={"natoms": NODE, "nedges": EDGE},
    collate=lambda samples: sys.modules[_MODULE].atomicdata_list_to_batch(list(samples)),
    name="fairchem",
)
