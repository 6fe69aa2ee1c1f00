"""An object that has all the state of another, and some methods of its own."""

from __future__ import annotations

from typing import Any


def alias(original: object, mixin: type, **members: object) -> Any:
    """It shares the instance dict of `original`. Its own state, `members`, lies on a class that it alone has."""
    cls = type(original)
    members.update(_aliased=staticmethod(original), __module__=mixin.__module__)  # type: ignore[arg-type]
    result: object = object.__new__(type(cls.__name__, (mixin, cls), members))
    object.__setattr__(result, "__dict__", vars(original))
    return result
