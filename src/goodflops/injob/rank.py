"""One rank's files: its progress, and its dump."""

from __future__ import annotations

import json
import os
import signal
import threading
import time
from contextlib import suppress

from .activity import Activity
from .pauses import Pauses
from .place import Place, write_whole
from .recorder import Recorder
from .rhythm import Rhythm
from .waits import Waits

REQUEST_FILE = "request.json"
_WRITES_PER_S = 500
_SILENCE_TO_EXPLAIN_S = 1.0
# Until the rhythm is known, and in a marked pause, a dump waits this much longer.
_LONG_SILENCE_S = 60
_LONGEST_WAIT_S = 2
_SAMPLE_EVERY_S = 60
_MARKED_WITHIN_S = 0.25
_ADVANCES_AFTER_CHECKPOINT = 2


def heartbeat_s(world_size: int) -> float:
    """A large job writes less often, to spare the shared file system."""
    return max(1.0, world_size / _WRITES_PER_S)


class Rank:
    def __init__(self, recorder: Recorder, place: Place, pauses: Pauses) -> None:
        self._recorder, self._place, self._pauses = recorder, place, pauses
        self._rhythm = Rhythm(time.monotonic(), recorder.count_calls())
        self._activity, self._waits = Activity(), Waits(time.time())
        self._started_s = time.time()
        self._excuse: str | None = None
        self._dumped_s: float | None = None
        self._has_dumped_stall = False
        self._next_write_s = self._next_sample_s = self._next_resume_s = 0.0
        # What an earlier run in this folder was asked is not asked of this one.
        self._answered = self._request().get("id")
        self._signalled_s: float | None = None
        self._advances_at_checkpoint: int | None = None
        self._checkpointed_s: float | None = None
        self._checkpoint_signal: int | None = None
        for stale in ("rank_", "cpu_rank_"):
            with suppress(OSError):
                (place.folder / "dumps" / f"{stale}{recorder.rank}").unlink()
        self._writing, self._published, self._pid = threading.Lock(), "", os.getpid()
        pauses.announce = self._announce_pause

    def _announce_pause(self) -> None:
        if self._published == "running" and self._pid == os.getpid():
            self._publish("running")

    def look(self, checkpoint_signal: int | None) -> None:
        now_s, rhythm, reason = time.monotonic(), self._rhythm, self._pauses.reason
        was_slower, had_excuse = rhythm.is_slower, self._excuse
        # Without a handler the signal would end the job.
        is_handled = checkpoint_signal is not None and callable(signal.getsignal(checkpoint_signal))
        self._checkpoint_signal = checkpoint_signal if is_handled else None
        # A rank that is merely busy may be in a long step, which is part of its rhythm.
        if rhythm.look(now_s, self._recorder.count_calls(), bool(reason or had_excuse in ("checkpoint", "evaluation"))):
            self._activity.note_progress()
            self._has_dumped_stall = False
        silence_s = now_s - rhythm.advanced_s
        self._excuse = reason or (self._activity.excuse(now_s) if silence_s > _SILENCE_TO_EXPLAIN_S else None)
        limit_s = (rhythm.patience_s or 0) + _LONG_SILENCE_S * bool(reason or rhythm.patience_s is None)
        is_stall = silence_s > limit_s and not self._has_dumped_stall
        self._has_dumped_stall = self._has_dumped_stall or is_stall
        self._follow_checkpoint()
        is_due = now_s >= self._next_write_s
        is_asked = is_due and self._answer()
        if is_stall or is_asked or rhythm.is_slower > was_slower:
            self._dump()
        # A rank that died now would pass for paused. Once a heartbeat bounds the writes of a loop of pauses.
        has_resumed = self._published == "paused" and not reason and now_s >= self._next_resume_s
        if has_resumed:
            self._next_resume_s = now_s + heartbeat_s(self._recorder.world_size)
        if is_due or is_stall or has_resumed:
            self._publish("running")
        if rhythm.patience_s and now_s >= self._next_sample_s:
            self._sample_waits()

    def end(self, error: str | None) -> None:
        self._excuse, self._activity.is_in_call = None, False
        try:
            self._sample_waits()
            self._dump()
        finally:
            self._publish("failed" if error else "finished", error)
        # The first dump does not wait for this, since the launcher may be about to kill the rank.
        if self._recorder.has_unmarked_gloo_call():
            time.sleep(_MARKED_WITHIN_S)
            self._dump()

    def _request(self) -> dict[str, str]:
        with suppress(OSError, ValueError, TypeError, KeyError):
            request = json.loads((self._place.folder / REQUEST_FILE).read_bytes())
            return {key: str(request[key]) for key in ("id", "what")}
        return {}

    def _answer(self) -> bool:
        """Return whether a dump is wanted."""
        request = self._request()
        if not request or request["id"] == self._answered:
            return False
        self._answered = request["id"]
        if request["what"] == "checkpoint" and self._checkpoint_signal:
            self._signalled_s, self._advances_at_checkpoint, self._checkpointed_s = time.monotonic(), None, None
            os.kill(os.getpid(), self._checkpoint_signal)
        return request["what"] == "dump"

    def _follow_checkpoint(self) -> None:
        """Collectives that follow this rank's part of a checkpoint show that the other ranks have done theirs."""
        began_s, advances = self._pauses.checkpoint_began_s, self._rhythm.advances
        if self._signalled_s is None or began_s is None or began_s < self._signalled_s:
            return
        if self._advances_at_checkpoint is None:
            self._advances_at_checkpoint = advances
        elif advances >= self._advances_at_checkpoint + _ADVANCES_AFTER_CHECKPOINT:
            self._signalled_s, self._checkpointed_s = None, time.time()

    def _sample_waits(self) -> None:
        self._next_sample_s = time.monotonic() + _SAMPLE_EVERY_S
        if self._waits.is_timed and (dump := self._recorder.dumps().get("rank_")):
            self._waits.add(dump, time.time())

    def _dump(self) -> None:
        for prefix, dump in self._recorder.dumps().items():
            write_whole(self._place.folder / "dumps" / f"{prefix}{self._recorder.rank}", dump)
        self._dumped_s = time.time()

    def _publish(self, state: str, error: str | None = None) -> None:
        if not self._writing.acquire(timeout=_LONGEST_WAIT_S):
            return
        try:
            if state == "running" and (reason := self._pauses.reason):
                state, self._excuse = "paused", reason
            self._published = state
            self._write(state, error)
        finally:
            self._writing.release()

    def _write(self, state: str, error: str | None) -> None:
        recorder, place, rhythm, now_s = self._recorder, self._place, self._rhythm, time.time()
        self._next_write_s = time.monotonic() + heartbeat_s(recorder.world_size)
        progress = {
            "goodflops_progress": 1,
            "rank": recorder.rank,
            "world_size": recorder.world_size,
            "host": place.host,
            "job": place.job,
            "run": place.run,
            "state": state,
            "started_s": self._started_s,
            "written_s": now_s,
            "advanced_s": now_s - (time.monotonic() - rhythm.advanced_s),
            "calls": rhythm.calls,
            "patience_s": rhythm.patience_s,
            "excuse": self._excuse,
            "error": error,
            "site": self._activity.site,
            "is_in_call": self._activity.is_in_call,
            "dumped_s": self._dumped_s,
            "answered": self._answered,
            "can_checkpoint": self._checkpoint_signal is not None,
            "checkpointed_s": self._checkpointed_s,
            "is_slower": rhythm.is_slower,
            "groups": recorder.groups,
            "waits": self._waits.shares,
        }
        write_whole(place.folder / f"rank_{recorder.rank}.progress.json", json.dumps(progress).encode())
