"""Makes each rank of a PyTorch job publish its progress, and its Flight Recorder dump when it stalls.

This folder needs only Python 3.9 and the job's own torch, and works when copied anywhere. Nothing here raises into the
job.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from .monitor import Monitor, quietly

__all__ = ["pause", "start"]

# The launcher and the script may each import a copy of this package, and a process has one monitor.
_monitor: Monitor = vars(sys).setdefault("_goodflops_monitor", Monitor())


def start(folder: str | os.PathLike[str] | None = None, *, checkpoint_signal: int | str | None = None) -> None:
    """Watch this process from the moment that it has a process group. Call it before `init_process_group`.

    `folder` stands for `GOODFLOPS_INJOB_DIR`. `checkpoint_signal`, such as "SIGUSR1", is the signal on which the script
    saves a checkpoint; it stands for `GOODFLOPS_CHECKPOINT_SIGNAL`.
    """
    with quietly():
        _monitor.start(folder, checkpoint_signal)


@contextmanager
def pause(reason: str = "pause") -> Iterator[None]:
    """Mark work during which silence is no hang. A block named "checkpoint" that ends well confirms a checkpoint."""
    with _monitor.pauses.block(reason):
        yield
