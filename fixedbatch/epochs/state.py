"""Where a loader stands, and that position as a dict of plain values."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any, Dict, Mapping

import torch
from torch import Tensor

VERSION = 2
#: Plain values by name: a saved state, or what it says of the loader that saved it.
State = Dict[str, Any]


@dataclass(frozen=True)
class Position:
    """An epoch, and how many of its steps have been delivered."""

    seed: int
    epoch: int
    position: int = 0
    finished: bool = False
    #: In hex, the state in which the epoch found the torch generator that its sampler draws from.
    generator: str | None = None
    #: Likewise Python's and NumPy's global generators, for a stream that may draw from them.
    others: list[list[int]] | None = None
    #: The number that the user's sampler or stream was last given through `set_epoch`.
    told: int | None = None
    #: A checksum of the sampler's whole order, or of all that a stream has given so far.
    order: int | None = None
    #: The batches that a sampler's order was evened out to.
    batches: int | None = None
    #: Items that are out of their planned step, each as that step's number and its place there.
    moved: list[list[int]] | None = None
    #: The process that this describes, where others would say otherwise.
    rank: int | None = None
    #: For an epoch that a state of version 1 began: that state's setting, and its position.
    earlier: State | None = None

    def to_state(self, setting: State) -> State:
        values = {name: value for name, value in asdict(self).items() if value is not None}
        return {"version": VERSION, "setting": setting, **values}

    @classmethod
    def from_state(cls, state: object) -> tuple[Position, State]:
        """The position in a state, and the setting of the loader that saved it."""
        if not isinstance(state, Mapping):
            raise ValueError(f"This is not what a loader's state_dict() returns, but a {type(state).__name__}.")
        if type(state.get("version")) is int and state["version"] > VERSION:
            raise ValueError(f"The state has version {state['version']}, not {VERSION}.\nUpgrade fixedbatch.")
        for key, valid in _CHECKS.items():
            if not valid(state[key]) if key in state else key in _REQUIRED:
                found = f"is {str(state[key])[:60]}, a {type(state[key]).__name__}" if key in state else "is missing"
                raise ValueError(
                    f"The state is damaged: its {key!r} {found}.\nPass what the loader's state_dict() returned."
                )
        values = {key: state[key] for key in cls.__dataclass_fields__ if key in state}
        if state["version"] == 1:
            values.update(earlier={"setting": dict(state["setting"]), "position": state["position"]})
        return cls(**values), dict(state["setting"])


def check_setting(saved: State, setting: State) -> None:
    """Insist that a state was saved by a loader that plans as this one does."""
    for name in {**setting, **saved}:
        if saved.get(name) != setting.get(name):
            raise ValueError(
                f"The state was saved by a loader whose {name} was {saved.get(name)!r}, but this one's is "
                f"{setting.get(name)!r}.\nMake the loader as it was, or start an epoch afresh with set_epoch."
            )


def to_hex(generator: torch.Generator) -> str:
    return generator.get_state().numpy().tobytes().hex()


def from_hex(text: str) -> Tensor:
    return torch.frombuffer(bytearray.fromhex(text), dtype=torch.uint8)


def _is_count(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


def _is_generator(value: Any) -> bool:
    try:
        torch.Generator().set_state(from_hex(value))
    except (RuntimeError, TypeError, ValueError):
        return False
    return True


def _is_twister(value: object) -> bool:
    """A Mersenne Twister is 624 words, and a place among them."""
    words = isinstance(value, list) and len(value) == 625 and all(_is_count(word) and word < 2**32 for word in value)
    return words and value[-1] <= 624  # type: ignore[index]


_REQUIRED = ("version", "setting", "seed", "epoch", "position")
_CHECKS = {
    "version": lambda value: type(value) is int and value > 0,
    "setting": lambda value: isinstance(value, Mapping),
    "seed": lambda value: type(value) is int,
    **dict.fromkeys(("epoch", "position", "told", "order", "batches", "rank"), _is_count),
    "finished": lambda value: type(value) is bool,
    "generator": _is_generator,
    "others": lambda value: isinstance(value, list) and len(value) == 2 and all(map(_is_twister, value)),
    "moved": lambda value: (
        isinstance(value, list)
        and all(isinstance(place, list) and len(place) == 2 and all(map(_is_count, place)) for place in value)
    ),
    "earlier": lambda value: (
        isinstance(value, Mapping) and isinstance(value.get("setting"), Mapping) and _is_count(value.get("position"))
    ),
}
