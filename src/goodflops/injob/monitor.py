"""The thread that watches a process, from its first process group to its exit."""

from __future__ import annotations

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from . import recorder
from .pauses import Pauses
from .place import find_place
from .rank import Rank

_LOOK_EVERY_S = 0.25
# The thread rests longer where a look is slow, so that it never takes more than this of one core.
_MOST_SHARE = 0.005
_LAST_WORDS_S = 10
_told: set[type] = set()


@contextmanager
def quietly() -> Iterator[None]:
    """Each kind of trouble is told once."""
    try:
        yield
    except Exception as error:
        if type(error) not in _told:
            _told.add(type(error))
            with suppress(Exception):
                print(f"goodflops.injob: {type(error).__name__}: {error}. The job goes on.", file=sys.stderr)


def _signal_number(name: int | str) -> int:
    text = str(getattr(name, "value", name)).upper()
    number = int(text) if text.isdecimal() else getattr(signal, "SIG" + text.removeprefix("SIG"), None)
    if number not in signal.valid_signals():
        raise ValueError(f"{name!r} is no signal; name one such as SIGUSR1")
    return int(number)


class Monitor:
    def __init__(self) -> None:
        self.pauses = Pauses()
        self._root: str | None = None
        self._checkpoint_signal: int | None = None
        self._thread: threading.Thread | None = None
        self._is_ending = threading.Event()
        self._rank: Rank | None = None
        self._group_id: int | None = None
        self._exit_error: str | None = None

    def start(self, folder: str | os.PathLike[str] | None, checkpoint_signal: int | str | None) -> None:
        if folder:
            self._root = str(Path(folder).expanduser().absolute())
        elif not self._root and (root := os.environ.get("GOODFLOPS_INJOB_DIR")):
            # The job may change its directory later.
            self._root = str(Path(root).expanduser().absolute())
        if self._thread is None:
            self._start_thread()
            atexit.register(self._end)
            os.register_at_fork(after_in_child=self._after_fork)
            recorder.switch_on()
        name = checkpoint_signal or self._checkpoint_signal or os.environ.get("GOODFLOPS_CHECKPOINT_SIGNAL")
        self._checkpoint_signal = _signal_number(name) if name else None

    def _start_thread(self) -> None:
        self._thread = threading.Thread(target=self._watch, name="goodflops.injob", daemon=True)
        self._thread.start()

    def _after_fork(self) -> None:
        """A launcher's child may become a rank. A rank's child loads data, and must not speak for the rank."""
        with quietly():
            self.pauses, self._is_ending, self._rank = Pauses(), threading.Event(), None
            if recorder.default_group() is None:
                self._start_thread()

    def _end(self) -> None:
        with quietly():
            # Python leaves an uncaught exception here, whichever hook has shown it.
            error = getattr(sys, "last_value", None)
            self._exit_error = error and f"{type(error).__name__}: {error}"[:300]
            self._is_ending.set()
            self.pauses.has_begun.set()
            if self._thread and self._thread.is_alive():
                self._thread.join(_LAST_WORDS_S)

    def _watch(self) -> None:
        has_ended = False
        while not self._is_ending.is_set():
            used_s = time.thread_time()
            with quietly():
                has_ended = self._look(has_ended)
            rest_s = min(max(_LOOK_EVERY_S, (time.thread_time() - used_s) / _MOST_SHARE), 4 * _LOOK_EVERY_S)
            # A pause is looked at soon, so that a short one stays out of the rhythm.
            self._is_ending.wait(rest_s / 2)
            self.pauses.has_begun.wait(rest_s / 2)
            self.pauses.has_begun.clear()
        with quietly():
            if self._rank is None:
                self._look(has_ended)
            if self._rank and (self._exit_error or not has_ended):
                self._rank.end(self._exit_error)

    def _look(self, has_ended: bool) -> bool:
        """Return whether the process has left its job."""
        if recorder.default_group() is None:
            if self._rank and not has_ended:
                self._rank.end(None)
            return self._rank is not None
        if self._rank is None or has_ended or self._group_id != id(recorder.default_group()):
            self._group_id = id(recorder.default_group())
            self._rank = Rank(recorder.Recorder(), find_place(self._root), self.pauses)
            self._end_with_child_process()
        self._rank.look(self._checkpoint_signal)
        return False

    def _end_with_child_process(self) -> None:
        """A child of multiprocessing leaves without calling atexit."""
        if helpers := sys.modules.get("multiprocessing.util"):
            helpers.Finalize(None, self._end, exitpriority=0)
