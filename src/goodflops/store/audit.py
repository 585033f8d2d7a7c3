"""The audit trail: a JSON Lines file that is only ever appended to."""

import getpass
import json
import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from goodflops.spec.errors import SourceDown

IN_A_LEDGER = "audit.jsonl"


def trail_path(audit: str | Path | None, ledger: Path | None) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return Path(audit) if audit else (ledger or state / "goodflops") / IN_A_LEDGER


def record(trail: Path, action: str, **facts: object) -> None:
    user = None
    with suppress(KeyError, OSError):
        user = getpass.getuser()
    entry = {"time": datetime.now(UTC).isoformat(timespec="seconds"), "user": user, "action": action, **facts}
    try:
        trail.parent.mkdir(parents=True, exist_ok=True)
        with trail.open("ab+") as file:
            # A writer that died may have left half a line.
            file.seek(max(0, file.tell() - 1))
            mend = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(mend + json.dumps(entry, ensure_ascii=False).encode(errors="replace") + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise SourceDown("cannot_write", str(trail), reason=error.strerror) from None
