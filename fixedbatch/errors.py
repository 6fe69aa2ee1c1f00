"""The errors and the warning that the library raises."""

from __future__ import annotations

import operator
from typing import cast


class OverSizeError(RuntimeError):
    """A graph, or a batch of graphs, does not fit the budget."""


class SchemaError(ValueError):
    """A graph's attributes differ from the other graphs', or cannot be given one shape."""


class StoreError(ValueError):
    """A store on disk is damaged, is from a later release, or does not go with the others."""


class OverSizeWarning(UserWarning):
    """Graphs were skipped or trimmed, as the over-size strategy allows."""


def whole_number(name: str, value: object, least: int, why: str = "") -> int:
    """Return the argument called `name` as an `int`, insisting that it is one and at least `least`."""
    try:
        number = operator.index(cast(int, value))
    except TypeError:
        number = least - 1
    if number < least or isinstance(value, bool):
        raise ValueError(f"{name} must be an integer of at least {least}{why}, but is {value!r}.")
    return number
