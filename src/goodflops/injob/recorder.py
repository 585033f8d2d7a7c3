"""All that is asked of torch. It is never imported here: the job decides when."""

from __future__ import annotations

import os
import pickle
import sys
from contextlib import suppress
from typing import Any

_BUFFER_SETTINGS = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")


def switch_on() -> None:
    """Old releases record nothing by default, and know only the second name. New ones warn of that name."""
    os.environ.setdefault("TORCH_HCCL_TRACE_BUFFER_SIZE", "2000")
    if any(name in os.environ for name in _BUFFER_SETTINGS):
        return
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError, ValueError):
        release = tuple(int(part) for part in metadata.version("torch").split(".")[:2])
        if release < (2, 9):
            os.environ.update(dict.fromkeys(_BUFFER_SETTINGS, "2000"))


def default_group() -> Any:
    # The module may be half imported.
    world = getattr(sys.modules.get("torch.distributed.distributed_c10d"), "_world", None)
    return getattr(world, "default_pg", None)


class Recorder:
    """Holds no process group, since torch closes a group's connections only when its last reference goes."""

    def __init__(self) -> None:
        self._c10d = sys.modules["torch.distributed.distributed_c10d"]
        self._native = sys.modules["torch._C._distributed_c10d"]
        group = default_group()
        self.rank, self.world_size = int(group.rank()), int(group.size())
        self.groups: dict[str, str] = {}
        self._backends: set[str] = set()
        self._known: set[int] = set()

    def count_calls(self) -> int:
        total = 0
        for group, (backend, _) in list(self._c10d._world.pg_map.items()):
            # A backend may keep no count, and a group may be half made.
            with suppress(RuntimeError, AttributeError, KeyError):
                if id(group) not in self._known:
                    if group is not default_group():
                        self.groups[group.group_name] = str(self._c10d.get_process_group_ranks(group))
                    self._backends.add(str(backend))
                    self._known.add(id(group))
                total += group._get_sequence_number_for_group()
        return total

    def has_unmarked_gloo_call(self) -> bool:
        """gloo marks a call as ended only after it has woken the caller."""
        dump = getattr(self._native, "_dump_fr_trace", None)
        entries = pickle.loads(dump(True, False, False)).get("entries", []) if dump else []
        return any(not entry.get("retired") for entry in entries)

    def dumps(self) -> dict[str, bytes]:
        """By the start of the file's name. Without stacks, which take seconds the first time."""
        found = []
        for owner, name in (
            (self._native, "_dump_nccl_trace"),
            (self._native, "_dump_xccl_trace"),
            (sys.modules.get("torch_npu._C._distributed_c10d"), "_dump_hccl_trace"),
        ):
            if hasattr(owner, name) and self._backends != {"gloo"}:
                found.append(getattr(owner, name)(True, False, False))
        if hasattr(self._native, "_dump_fr_trace"):
            found.append(self._native._dump_fr_trace(True, False, False))
        with_calls = [dump for dump in found if b"profiling_name" in dump] or found[:1]
        return {("rank_", "cpu_rank_")[place]: dump for place, dump in enumerate(with_calls[:2])}
