"""The blocks that a script marks with `pause`."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

CHECKPOINT = "checkpoint"


class Pauses:
    def __init__(self) -> None:
        self._open: dict[object, str] = {}
        self.has_begun = threading.Event()
        # Called by the thread that pauses, whose work may keep every other from running.
        self.announce: Callable[[], None] | None = None
        # When the last checkpoint that ended well began.
        self.checkpoint_began_s: float | None = None

    @property
    def reason(self) -> str | None:
        return next(iter(list(self._open.values())), None)

    @contextmanager
    def block(self, reason: object) -> Iterator[None]:
        key, began_s = object(), time.monotonic()
        self._open[key] = name = (isinstance(reason, str) and reason[:100]) or "pause"
        self.has_begun.set()
        if self.announce:
            with suppress(Exception):
                self.announce()
        try:
            yield
            if name.lower() == CHECKPOINT:
                self.checkpoint_began_s = began_s
        finally:
            del self._open[key]
