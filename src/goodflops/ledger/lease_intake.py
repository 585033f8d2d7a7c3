"""A spreadsheet of leases into the ledger. Sales edits its rows and drops old ones, so silence removes nothing."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

from goodflops.ledger.intake import Intake, Tally
from goodflops.ledger.window import zone_of
from goodflops.model.leases import place_of, refuse_overlaps, resolve_leases, span_of
from goodflops.readers.leases import LeaseSheet
from goodflops.spec import hostlist
from goodflops.spec.billing import name_key
from goodflops.spec.messages import Message
from goodflops.spec.observations import Batch, Lease
from goodflops.store.writer import Counts, locked


class _Hold(NamedTuple):
    row: Lease
    nodes: list[str]
    start_s: float
    end_s: float


def _hold(row: Lease, zone: ZoneInfo) -> _Hold:
    """Whether a last day counts is a rule for reading, so here it does not."""
    return _Hold(
        row, [node.lower() for node in hostlist.expand(row.nodes)] if row.nodes else [], *span_of(row, zone, False)
    )


def _is_alike(new: _Hold, old: _Hold) -> bool:
    return name_key(new.row.tenant) == name_key(old.row.tenant) and new.start_s == old.start_s


def _corrects(new: _Hold, old: _Hold) -> bool:
    """The two share a node. Within one file, either the tenant's name or the start may have been mended."""
    overlaps = max(new.start_s, old.start_s) < min(new.end_s, old.end_s)
    is_moved = name_key(new.row.tenant) == name_key(old.row.tenant) and overlaps
    return _is_alike(new, old) or (new.row.file == old.row.file and (new.start_s == old.start_s or is_moved))


def _slots(hold: _Hold) -> list[object]:
    """What two rows must share to be of one lease."""
    return [*hold.nodes] or [(name_key(hold.row.tenant), hold.row.pool)]


def _successors(stored: list[_Hold], fresh: list[_Hold], withdrawn: list[_Hold], tally: Tally) -> list[list[_Hold]]:
    """Return, for each stored lease, the rows that take its place."""
    by_slot = defaultdict(list)
    for holds, replaces in ((fresh, _corrects), (withdrawn, _is_alike)):
        for hold in holds:
            for slot in _slots(hold):
                by_slot[slot].append((hold, replaces))
    found = [[new for slot in _slots(old) for new, replaces in by_slot[slot] if replaces(new, old)] for old in stored]
    matched = {new.row for some in found for new in some}
    unmatched = [new for new in fresh if new.row not in matched]
    # The same tenant and start on other nodes: an edit if it is in one file, and otherwise a doubt.
    for old, some in ((old, some) for old, some in zip(stored, found, strict=True) if not some):
        for new in (new for new in unmatched if _is_alike(new, old)):
            if new.row.contract and old.row.contract and new.row.contract != old.row.contract:
                continue
            if new.row.file == old.row.file:
                some.append(new)
            else:
                tally.warn(Message("lease_may_count_twice", place=place_of(new.row), other=place_of(old.row)))
    return found


def check_leases(intake: Intake, sheet: LeaseSheet) -> None:
    zone = zone_of(intake.cluster, None)[0]
    refuse_overlaps([_hold(row, zone) for row in sheet.leases])
    if intake.cluster.pools:
        resolve_leases(sheet.leases, intake.cluster, zone)


def ingest_leases(intake: Intake, sheet: LeaseSheet, path: Path, tally: Tally) -> None:
    zone, file = zone_of(intake.cluster, None)[0], str(path.resolve())
    fresh, withdrawn = (
        [_hold(row._replace(file=file), zone) for row in rows] for rows in (sheet.leases, sheet.withdrawn)
    )
    with locked(intake.folder):
        stored = [_hold(row, zone) for row in intake.rows("leases")]
        successors = _successors(stored, fresh, withdrawn, tally)
        kept = [old for old, found in zip(stored, successors, strict=True) if not found]
        refuse_overlaps([*kept, *fresh])
        rows = [hold.row for hold in (*kept, *fresh)]
        if intake.cluster.pools:
            resolve_leases(rows, intake.cluster, zone, min((hold.start_s for hold in fresh), default=math.inf))
        intake.add(tally, Batch(leases=rows, warnings=list(sheet.summary.warnings)))
    # A row that only moved in its file is no news.
    terms, known = ({row[:-2] for row in some} for some in (sheet.leases, (old.row for old in stored)))
    changed = [
        (old, found) for old, found in zip(stored, successors, strict=True) if found and old.row[:-2] not in terms
    ]
    unchanged = sum(row[:-2] in known for row in sheet.leases)
    tally.tables["leases"] = Counts(max(0, len(fresh) - unchanged - len(changed)), len(changed), unchanged)
    if absent := [f"{old.row.tenant} {old.row.first_day}" for old in kept if old.row.file == file]:
        tally.warn(Message("leases_no_longer_listed", file=sheet.summary.name, names=absent))
    if later := [place_of(found[0].row) for old, found in changed if min(new.start_s for new in found) > old.start_s]:
        tally.warn(Message("lease_starts_later", places=later))
