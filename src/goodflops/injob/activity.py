"""What a silent rank is doing, as far as its stack and its reads and writes show."""

from __future__ import annotations

import linecache
import re
import sys
import threading
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import CodeType

# Matched against "file:function".
_KNOWN_WORK = {
    "checkpoint": r"/torch/serialization\.py:|/distributed/checkpoint/|:\w*(checkpoint|ckpt|save|state_dict)\w*$",
    "evaluation": r":(\w*_)?(eval|evaluate|evaluation|validate|validation|val|predict|generate)(_\w*)?$",
    "compilation": r"/torch/_inductor/(compile_fx|codecache|async_compile)|/_dynamo/convert_frame|/triton/compiler/",
    "data": r"/torch/utils/data/",
}
# Recomputing activations is part of a step, whatever its name.
_PART_OF_A_STEP = re.compile(r"/torch/utils/checkpoint\.py:|activation_checkpoint|checkpoint(ed)?_forward|:Checkpoint")
_LEAST_BYTES = 256 * 1024
# One long call of a busy loop hides the rest of it from most looks.
_STILL_BUSY_S = 20


def _main_stack() -> list[tuple[CodeType, int]]:
    """Innermost first."""
    frame, stack = sys._current_frames().get(threading.main_thread().ident or 0), []
    while frame:
        stack.append((frame.f_code, frame.f_lineno))
        frame = frame.f_back
    return stack


def _is_in_call(name: str, line: int) -> bool:
    """A request's `wait` has no frame of its own."""
    return "/torch/distributed/" in name or ".wait()" in linecache.getline(name.rpartition(":")[0], line or 0)


def _bytes_moved() -> int:
    """By all threads but this one."""
    with suppress(OSError, ValueError):
        whole, own = (
            sum(map(int, re.findall(r"(?m)^[rw]char: (\d+)", Path("/proc", name, "io").read_text())))
            for name in ("self", "thread-self")
        )
        return whole - own
    return 0


class Activity:
    def __init__(self) -> None:
        self.site: str | None = None
        self.is_in_call: bool | None = None
        self._looks = 0
        # A function that is mostly on the stack, such as train_and_evaluate, explains nothing.
        self._seen: Counter[str] = Counter()
        self._before: tuple[list[tuple[str, int]], int] | None = None
        self._lately: dict[str, float] = {}

    @staticmethod
    def _named_stack() -> list[tuple[str, int]]:
        return [(f"{code.co_filename}:{code.co_name}", line) for code, line in _main_stack()]

    def note_progress(self) -> None:
        self._looks += 1
        self._seen.update({name for name, _ in self._named_stack()})
        self.site, self.is_in_call, self._before, self._lately = None, None, None, {}

    def excuse(self, now_s: float) -> str | None:
        stack, moved_bytes = self._named_stack(), _bytes_moved()
        own = [(name, line) for name, line in stack if not re.search(r"/torch/|/threading\.py:|^<", name)] or stack
        self.site = "{0}:{line} ({2})".format(*own[0][0].rpartition(":"), line=own[0][1]) if own else None
        self.is_in_call = _is_in_call(*stack[0]) if stack else None
        if self._before and moved_bytes - self._before[1] > _LEAST_BYTES:
            self._lately["files"] = now_s
        if self._before and stack != self._before[0]:
            self._lately["busy"] = now_s
        self._before = stack, moved_bytes
        unusual = [
            name for name, _ in stack if self._seen[name] <= self._looks / 2 and not _PART_OF_A_STEP.search(name)
        ]
        for work, pattern in _KNOWN_WORK.items():
            # A job may well spend most of its time on data.
            if any(re.search(pattern, name) for name in ([name for name, _ in stack] if work == "data" else unusual)):
                return work
        return next((work for work, seen_s in self._lately.items() if now_s - seen_s < _STILL_BUSY_S), None)
