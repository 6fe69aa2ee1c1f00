"""A loader's state: a seed, two counters, and enough about the loader to know it again."""

from __future__ import annotations

from typing import Any, Mapping

_VERSION = 1


def make_state(setting: dict[str, Any], seed: int, epoch: int, position: int, **more: Any) -> dict[str, Any]:
    return {"version": _VERSION, "setting": setting, "seed": seed, "epoch": epoch, "position": position, **more}


def check_state(state: Any, setting: dict[str, Any]) -> None:
    """Insist that `state` was saved by a loader that plans as this one does."""
    if not isinstance(state, Mapping) or not {"version", "setting", "seed", "epoch", "position"} <= state.keys():
        raise ValueError("This is not what a loader's state_dict() returns.")
    if state["version"] != _VERSION:
        raise ValueError(f"The state has version {state['version']!r}, not {_VERSION}.\nUpgrade fixedbatch.")
    saved = state["setting"]
    for name in {**setting, **saved}:
        if saved.get(name) != setting.get(name):
            raise ValueError(
                f"The state was saved by a loader whose {name} was {saved.get(name)!r}, but this one's is "
                f"{setting.get(name)!r}.\nMake the loader as it was, or start an epoch afresh with set_epoch."
            )
