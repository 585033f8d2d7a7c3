"""Incidents and the audit trail as a Document."""

import json
from collections.abc import Iterator
from importlib.metadata import version

from goodflops.ledger.incidents import Incidents
from goodflops.spec import hostlist
from goodflops.spec.formats import Language
from goodflops.spec.messages import catalogue
from goodflops.views.document import Cell, Document, Figure, Figures, Notes, Section, Subject, Table
from goodflops.views.drill_down_parts import first_rows, time_cell
from goodflops.views.estimate_parts import header
from goodflops.views.node_pages import outages_table
from goodflops.views.phrases import UNKNOWN, Phrases, node_cell

_DETAIL_CHARS = 300
_RANKS_SHOWN = 8


def _named(say: Phrases, code: str, word: str) -> Cell:
    return Cell(say(code) if code in catalogue() else word)


def _faults(incidents: Incidents, say: Phrases, most_rows: int) -> Iterator[Table]:
    rows = [
        [
            time_cell(incidents.clock, fault.time_s),
            Cell(fault.job, subject=Subject("job", fault.job, month=incidents.clock.label(fault.time_s)[:7]))
            if fault.job
            else Cell(UNKNOWN),
            _named(say, f"verdict_{fault.verdict}", fault.verdict),
            node_cell(fault.nodes[0]) if len(fault.nodes) == 1 else Cell(hostlist.compress(fault.nodes) or UNKNOWN),
            Cell(
                ", ".join(map(str, fault.culprit_ranks[:_RANKS_SHOWN]))
                + "…" * (len(fault.culprit_ranks) > _RANKS_SHOWN)
                or UNKNOWN
            ),
            _named(say, f"trail_{fault.action}", fault.action),
            Cell(say(f"trail_state_{fault.state}")),
        ]
        for fault in incidents.faults[:most_rows]
    ]
    if rows:
        names = [
            *header(say, "time", "job"),
            say("figure_verdict"),
            say("column_leased_nodes"),
            say("figure_culprits"),
            *header(say, "action", "outcome"),
        ]
        yield Table(first_rows(say, len(rows), len(incidents.faults)), names, rows, text_columns=tuple(range(7)))


def _trail(incidents: Incidents, say: Phrases, most_rows: int) -> Iterator[Table]:
    rows = []
    for time_s, line in incidents.audit[:most_rows]:
        decision = line.get("decision")
        facts = {key: decision.get(key) for key in ("job", "summary", "reason")} if isinstance(decision, dict) else line
        detail = "; ".join(
            f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
            for key, value in facts.items()
            if value is not None
            and key not in ("time", "user", "action", "key")
            and not key.endswith(("_sha256", "_s"))
        )
        rows.append(
            [
                time_cell(incidents.clock, time_s),
                Cell(str(line.get("user") or UNKNOWN)),
                _named(say, f"trail_{line['action']}", line["action"]),
                Cell(detail[:_DETAIL_CHARS] + "…" * (len(detail) > _DETAIL_CHARS), is_minor=True),
            ]
        )
    if rows:
        title, names = first_rows(say, len(rows), len(incidents.audit)), header(say, "time", "user", "action", "detail")
        yield Table(title, names, rows, text_columns=(0, 1, 2, 3))


def incidents_document(incidents: Incidents, lang: Language, most_rows: int, subtitle: str) -> Document:
    say, outages = Phrases(lang, None), incidents.outages
    return Document(
        lang=lang,
        kind="",
        title=say("page_incidents"),
        subtitle=subtitle,
        headline=say("headline_incidents"),
        figures=Figures(
            [
                Figure(say("section_faults"), say.compact(len(incidents.faults))),
                Figure(say("section_outages"), UNKNOWN, say("needs_node_events"))
                if outages is None
                else Figure(say("section_outages"), say.compact(len(outages))),
                Figure(say("section_trail"), say.compact(len(incidents.audit))),
            ]
        ),
        warnings=Notes(say("section_warnings"), list(map(say.of, incidents.warnings))),
        sections=[
            Section(say("section_faults"), say("lead_faults"), list(_faults(incidents, say, most_rows))),
            Section(say("section_outages"), "", list(outages_table(outages or [], incidents.clock, say, most_rows))),
            Section(say("section_trail"), say("lead_trail"), list(_trail(incidents, say, most_rows))),
        ],
        footer=say("footer_incidents", version=version("goodflops"), zone=incidents.clock.zone.key),
    )
