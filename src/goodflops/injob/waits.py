"""The share of time that a rank's collectives took, hour by hour, where the backend times them."""

from __future__ import annotations

import pickle
from collections import defaultdict, deque

_HOUR_S = 3600
_MOST_HOURS = 7 * 24


class Waits:
    def __init__(self, now_s: float) -> None:
        self.is_timed = True
        self._until_s = now_s
        # Start, end, seconds in collectives, and the seconds that they would take if each were as quick as its like.
        self._hours: deque[list[float]] = deque(maxlen=_MOST_HOURS)

    @property
    def shares(self) -> list[list[float]]:
        return [[start, end, *(round(part / (end - start), 4) for part in parts)] for start, end, *parts in self._hours]

    def add(self, own_dump: bytes, now_s: float) -> None:
        """Where the buffer is too short for the time since the last sample, what it holds stands for all of it."""
        entries = pickle.loads(own_dump).get("entries", [])
        timed = [entry for entry in entries if "duration_ms" in entry]
        self.is_timed = bool(timed)
        if not timed:
            return
        from_s = max(self._until_s, entries[0]["time_created_ns"] / 1e9 if entries[0].get("record_id") else 0)
        alike = defaultdict(list)
        for entry in timed:
            if entry["time_created_ns"] / 1e9 >= from_s:
                kind = str([entry.get(key) for key in ("process_group", "profiling_name", "input_sizes")])
                alike[kind].append(entry["duration_ms"] / 1e3)
        if now_s > from_s:
            all_s = sum(map(sum, alike.values()))
            least_s = sum(len(times_s) * min(times_s) for times_s in alike.values())
            self._spread([min(1, part_s / (now_s - from_s)) for part_s in (all_s, least_s)], now_s)

    def _spread(self, shares: list[float], now_s: float) -> None:
        while self._until_s < now_s:
            start_s = self._until_s
            self._until_s = min(now_s, (start_s // _HOUR_S + 1) * _HOUR_S)
            if not self._hours or self._hours[-1][0] // _HOUR_S != start_s // _HOUR_S:
                self._hours.append([start_s, start_s, 0, 0])
            self._hours[-1][1] = self._until_s
            for place, share in enumerate(shares, 2):
                self._hours[-1][place] += share * (self._until_s - start_s)
