"""The folder through which a job's ranks and those who watch it talk. It belongs to the job's user."""

import fnmatch
import json
import os
import pwd
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from goodflops.injob.rank import REQUEST_FILE, heartbeat_s
from goodflops.readers.job_progress import read_progress
from goodflops.spec import limits
from goodflops.spec.collectives import Progress
from goodflops.spec.errors import GoodflopsError

PROGRESS_FILES = "rank_*.progress.json"


def home_of(user: str) -> Path | None:
    with suppress(KeyError):
        return Path(pwd.getpwnam(user).pw_dir)
    return None


def job_folders(job: str, user: str, root: str | None) -> list[Path]:
    """Where `goodflops.injob` may have written for a job."""
    home = home_of(user) if user else None
    roots = [root, os.environ.get("GOODFLOPS_INJOB_DIR"), home and home / ".cache" / "goodflops" / "jobs"]
    return [folder for one in dict.fromkeys(roots) if one and os.path.isdir(folder := Path(one, job))]  # noqa: PTH112


def newest_run(folders: list[Path], pattern: str = "*") -> Path | None:
    with suppress(OSError):
        runs = [run for folder in folders for run in folder.glob(pattern) if run.is_dir()]
        return max(runs, key=lambda run: run.stat().st_mtime, default=None)
    return None


def runs_under(root: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(set(folders) - {"dumps"})
        if fnmatch.filter(names, PROGRESS_FILES):
            yield Path(folder)


def read_run(folder: Path, ranks: Iterable[int] | None = None) -> dict[int, Progress]:
    """What cannot be read is left out: a rank that is no longer heard from."""
    found = {}
    paths = (
        folder.glob(PROGRESS_FILES)
        if ranks is None
        else (folder / PROGRESS_FILES.replace("*", str(rank)) for rank in ranks)
    )
    for path in paths:
        with suppress(OSError, GoodflopsError):
            if path.is_file():
                with path.open("rb") as file:
                    progress = read_progress(file.read(16 * limits.MIB), str(path))
                found[progress.rank] = progress
    return found


def ask(folder: Path, what: str, name: str) -> None:
    """Ask every rank to `dump` or to `checkpoint`. Each answers with the name."""
    try:
        # A new file, moved into place: a link that the user left there is replaced, not followed.
        handle, draft = tempfile.mkstemp(dir=folder, prefix=".request-")
        with os.fdopen(handle, "w") as file:
            os.fchmod(handle, 0o644)
            json.dump({"id": name, "what": what}, file)
        Path(draft).replace(folder / REQUEST_FILE)
    except OSError as error:
        raise GoodflopsError("cannot_write", str(folder), reason=error.strerror) from None


def ask_for_dumps(folder: Path, wait_s: float) -> set[int]:
    """Return the running ranks that did not answer in time."""
    name, until_s = f"dump-{time.time_ns()}", time.monotonic() + wait_s
    ask(folder, "dump", name)
    until_s += max((heartbeat_s(one.world_size) for one in read_run(folder, [0, 1]).values()), default=0)
    while True:
        ranks = read_run(folder).values()
        silent = {one.rank for one in ranks if one.answered != name and one.state in ("running", "paused")}
        if not silent or time.monotonic() > until_s:
            return silent
        time.sleep(0.2)
