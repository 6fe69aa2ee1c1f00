"""Python values, arrays and tensors as JSON, without pickle and without importing anything by name."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np
import torch

DTYPES = {str(value): value for value in vars(torch).values() if isinstance(value, torch.dtype)}


def encode(value: object, where: str) -> object:
    """What JSON has stays as it is, and all else becomes `{kind: contents}`. `where` is for the error."""
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return {"scalar": [value.dtype.str, encode(value.item(), where)]}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    if type(value) is list or type(value) is tuple:
        items = [encode(item, where) for item in value]
        return items if type(value) is list else {"tuple": items}
    if isinstance(value, dict):
        return {"dict": [[encode(key, where), encode(item, where)] for key, item in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, torch.Tensor):
        return {"tensor": [str(value.dtype), list(value.shape), encode(value.flatten().tolist(), where)]}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufU":
        return {"array": [value.dtype.str, list(value.shape), encode(value.ravel().tolist(), where)]}
    raise TypeError(
        f"{where} holds a {type(value).__name__}, which cannot be saved without pickle.\n"
        "Use numbers, strings, bytes, tensors, NumPy arrays, or lists, tuples and dicts of them."
    )


def decode(value: object) -> Any:
    if isinstance(value, list):
        return [decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    return decode_entry({kind: decode(contents) for kind, contents in value.items()})


def decode_entry(entry: dict[str, object]) -> object:
    """One `{kind: contents}` whose contents are decoded already."""
    ((kind, contents),) = entry.items()
    return _DECODERS[kind](contents)


_DECODERS: dict[str, Callable[..., object]] = {
    "float": float,
    "tuple": tuple,
    "dict": dict,
    "bytes": bytes.fromhex,
    "scalar": lambda parts: np.dtype(parts[0]).type(parts[1]),
    "tensor": lambda parts: torch.tensor(parts[2], dtype=DTYPES[parts[0]]).reshape(parts[1]),
    "array": lambda parts: np.array(parts[2], dtype=parts[0]).reshape(parts[1]),
}


def same(one: object, other: object) -> bool:
    """Equality that looks inside dicts and tensors, and for which NaN equals NaN."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    try:
        return bool(encode(one, "") == encode(other, ""))
    except TypeError:
        return bool(one == other)
