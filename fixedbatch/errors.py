"""The errors and the warning that the library raises."""

from __future__ import annotations

import operator
from typing import cast


class OverSizeError(RuntimeError):
    """A graph, or a batch of graphs, does not fit the budget.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from fixedbatch import FixedSizeCollater, FixedSizeOptions, OverSizeError
        >>> try:
        ...     FixedSizeCollater(FixedSizeOptions(num_nodes=4))([Data(x=torch.ones(9, 1))])
        ... except OverSizeError as error:
        ...     print(error)
        graph 0 has 9 nodes, but num_nodes=4 leaves room for 3.
        Raise num_nodes to 10, ...
    """


class SchemaError(ValueError):
    """A graph's attributes differ from the other graphs', or cannot be given one shape.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> from fixedbatch import GraphStore, SchemaError
        >>> try:
        ...     GraphStore.from_dataset([Data(x=torch.ones(2, 3)), Data(x=torch.ones(2, 5))])
        ... except SchemaError:
        ...     print("The widths of x differ.")
        The widths of x differ.
    """


class StoreError(ValueError):
    """A store on disk is damaged, is from a later release, or does not go with the others.

    Examples:
        >>> import tempfile
        >>> from pathlib import Path
        >>> from fixedbatch import GraphStore, StoreError
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     _ = Path(folder, "manifest.json").write_text("damaged")
        ...     try:
        ...         GraphStore.open(folder)
        ...     except StoreError:
        ...         print("It must be written again.")
        It must be written again.
    """


class OverSizeWarning(UserWarning):
    """Graphs were skipped or trimmed, as the over-size strategy allows.

    Examples:
        >>> import torch
        >>> import warnings
        >>> from torch_geometric.data import Data
        >>> from fixedbatch import FixedSizeCollater, FixedSizeOptions, OverSizeWarning
        >>> trimming = FixedSizeCollater(FixedSizeOptions(num_nodes=4), trim_nodes=True)
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("ignore", OverSizeWarning)
        ...     trimming([Data(x=torch.ones(9, 1))]).num_nodes
        4
    """


def whole_number(name: str, value: object, least: int, why: str = "") -> int:
    """Return the argument called `name` as an `int`, insisting that it is one and at least `least`."""
    try:
        number = operator.index(cast(int, value))
    except TypeError:
        number = least - 1
    if number < least or isinstance(value, bool):
        raise ValueError(f"{name} must be an integer of at least {least}{why}, but is {value!r}.")
    return number
