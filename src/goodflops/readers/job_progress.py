"""The file in which `goodflops.injob` publishes one rank's progress."""

import json
import math
from typing import Any

from goodflops.spec import limits
from goodflops.spec.collectives import Progress, TimeInCalls
from goodflops.spec.errors import GoodflopsError

MARK = '"goodflops_progress"'
_TEXT_CHARS = 300


def _seconds(value: Any) -> float:
    if not 0 <= float(value) < 1e11 or math.isnan(value):
        raise ValueError
    return float(value)


def read_progress(data: bytes | str, file: str) -> Progress:
    try:
        fields = json.loads(data)

        def text(key: str) -> str | None:
            return None if fields.get(key) is None else str(fields[key])[:_TEXT_CHARS]

        def moment(key: str) -> float | None:
            return None if fields.get(key) is None else _seconds(fields[key])

        progress = Progress(
            file=file,
            rank=int(fields["rank"]),
            world_size=int(fields["world_size"]),
            host=text("host") or "",
            job=text("job") or "",
            run=text("run") or "",
            groups={str(name): str(members) for name, members in fields.get("groups", {}).items()},
            state=text("state") or "",
            started_s=_seconds(fields["started_s"]),
            written_s=_seconds(fields["written_s"]),
            advanced_s=_seconds(fields["advanced_s"]),
            calls=int(fields["calls"]),
            patience_s=moment("patience_s"),
            excuse=text("excuse"),
            error=text("error"),
            site=text("site"),
            is_in_call=None if fields.get("is_in_call") is None else bool(fields["is_in_call"]),
            dumped_s=moment("dumped_s"),
            answered=text("answered"),
            can_checkpoint=bool(fields.get("can_checkpoint")),
            checkpointed_s=moment("checkpointed_s"),
            is_slower=bool(fields.get("is_slower")),
            waits=tuple(
                TimeInCalls(_seconds(start), _seconds(end), min(_seconds(share), 1), min(_seconds(least), 1))
                for start, end, share, least in fields.get("waits", ())
            ),
        )
        if not 0 <= progress.rank < progress.world_size <= limits.WORLD_SIZE:
            raise ValueError
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise GoodflopsError("progress_damaged", file) from None
    return progress
