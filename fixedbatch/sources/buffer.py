"""A replay buffer as a source. After an update, only the new samples are measured."""

from __future__ import annotations

from collections import deque
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..errors import SchemaError
from .examine import AnySchema, Hints, examine
from .objects import ObjectSource
from .source import Sample, Settings, Source


class BufferSource(ObjectSource):
    def __init__(
        self,
        buffer: deque[Sample],
        settings: Settings,
        scanned: tuple[AnySchema | None, np.ndarray] | None = None,
        samples: list[Sample] | None = None,
    ) -> None:
        if settings.schema is not None and scanned is None:
            settings = replace(settings, schema=settings.schema.without(settings.exclude)[0])
        super().__init__(buffer, settings, True, None, scanned, samples)
        self._settings = replace(settings, schema=self.schema or settings.schema)

    def refreshed(self) -> Source:
        before, now, settings = self._samples, list(self.dataset), self._settings
        new = next((count for count, sample in enumerate(reversed(now)) if before and sample is before[-1]), len(now))
        kept = len(now) - new
        with suppress(RuntimeError, SchemaError, ValueError):  # Those that differ are tensors, or of another schema.
            if not self._resized and before[len(before) - kept :] == now[:kept]:
                if new == 0 and kept == len(before):
                    return self
                hints = Hints(settings.exclude, settings.axes, settings.ragged, settings.schema)
                schema, sizes = examine(now[kept:], new, hints, False)
                if kept and schema == self.schema:
                    sizes = np.concatenate([self.sizes.whole[len(before) - kept :], sizes])
                    return BufferSource(self.dataset, settings, (self.schema, sizes), now)
        return BufferSource(self.dataset, settings)
