"""The emulator's `poptorch.testing`."""

from __future__ import annotations

import torch

from ...assembly.statics import leaves


def allclose(ref: object, other: object) -> bool:
    """Whether two tensors, or two nested lists and tuples of them, are close."""
    expected, actual = dict(leaves(ref, "")), dict(leaves(other, ""))
    pairs = ((torch.as_tensor(actual[name]), torch.as_tensor(value)) for name, value in expected.items())
    return list(expected) == list(actual) and all(torch.allclose(*pair) for pair in pairs)
