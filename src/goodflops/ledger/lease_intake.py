"""A spreadsheet of leases into the ledger. Sales edits its rows and drops old ones, so silence removes nothing."""

import math
from collections import defaultdict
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


def _corrects(new: _Hold, old: _Hold) -> bool:
    if name_key(new.row.tenant) == name_key(old.row.tenant) and new.start_s == old.start_s:
        return True
    return new.row.file == old.row.file and (
        new.start_s == old.start_s or max(new.start_s, old.start_s) < min(new.end_s, old.end_s)
    )


def ingest_leases(intake: Intake, sheet: LeaseSheet, tally: Tally) -> None:
    zone = zone_of(intake.cluster, None)[0]

    def slots(hold: _Hold) -> list[object]:
        """What two rows must share to be of one lease."""
        return [*hold.nodes] or [(name_key(hold.row.tenant), hold.row.pool)]

    fresh = [_hold(row, zone) for row in sheet.leases]
    by_slot = defaultdict(list)
    for hold in (*fresh, *(_hold(row, zone) for row in sheet.withdrawn)):
        for slot in slots(hold):
            by_slot[slot].append(hold)
    with locked(intake.folder):
        stored = [_hold(row, zone) for row in intake.rows("leases")]
        successors = [[new for slot in slots(old) for new in by_slot[slot] if _corrects(new, old)] for old in stored]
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
    name = {row.file for row in (*sheet.leases, *sheet.withdrawn)}
    if absent := [f"{old.row.tenant} {old.row.first_day}" for old in kept if old.row.file in name]:
        tally.warn(Message("leases_no_longer_listed", file=sheet.summary.name, names=absent))
    if later := [place_of(found[0].row) for old, found in changed if min(new.start_s for new in found) > old.start_s]:
        tally.warn(Message("lease_starts_later", places=later))
