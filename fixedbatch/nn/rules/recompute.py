"""Activation checkpoints that still have their masks when the backward pass recomputes them."""

from __future__ import annotations

import copy
from contextlib import ExitStack
from typing import Any, Callable

import torch.utils.checkpoint

from ..masks import is_compiling, masked_form, may_slice
from .operations import Rules
from .scope import Scope

_OWN = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug", "early_stop")


def checkpoint(scope: Scope, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    call = scope.padded("checkpoint")
    if is_compiling():
        if call.settings.ruled:  # The compiler bars side effects within a checkpoint, and the rules keep notes.
            return function(*args, **{name: value for name, value in kwargs.items() if name not in _OWN})
        return torch.utils.checkpoint.checkpoint(function, *args, **kwargs)
    start, masked = copy.copy(call), not may_slice(call.any_mask())
    start.turns = dict(call.turns)
    runs: list[bool] = []

    def resumed(*inputs: Any, **named: Any) -> Any:
        if not runs:
            runs.append(True)
            return function(*inputs, **named)
        again, before = copy.copy(start), scope.thread.call
        again.turns, again.tags = dict(start.turns), list(start.tags)
        for new, old in zip(inputs, args):  # A reentrant checkpoint hands over other objects.
            again.tag(new, start.tag_of(old))
        with ExitStack() as stack:
            stack.callback(setattr, scope.thread, "call", before)
            scope.thread.call = again
            if masked:
                stack.enter_context(masked_form())
            if start.ruled:
                stack.enter_context(Rules(again))
            return function(*inputs, **named)

    return torch.utils.checkpoint.checkpoint(resumed, *args, **kwargs)
