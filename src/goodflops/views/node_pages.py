"""The Documents of one node and of all nodes."""

import sys
from collections.abc import Iterator

from goodflops.ledger.drill_down import Node, Nodes
from goodflops.ledger.index import Row
from goodflops.spec.formats import Language
from goodflops.statement.result import Clock
from goodflops.views.document import Block, Cell, Document, Figure, Notes, Section, Table
from goodflops.views.drill_down_parts import (
    activity_figure,
    attempt_cells,
    first_rows,
    part_document,
    phrases_of,
    time_cell,
)
from goodflops.views.estimate_parts import header, rough
from goodflops.views.health_section import health_section
from goodflops.views.ledger_sections import team_cell, without_unknown_columns
from goodflops.views.phrases import UNKNOWN, Phrases, decimal_cell, job_cell, node_cell, share_cell


def outages_table(outages: list[Row], clock: Clock, say: Phrases, most_rows: int) -> Iterator[Table]:
    rows = [
        [
            time_cell(clock, row["start_s"]),
            node_cell(row["node"]) if "node" in row else Cell(UNKNOWN),
            Cell(say(f"cause_{row['cause']}")),
            Cell(row["reason"] or UNKNOWN),
            Cell(say("row_still_lasts"), sys.float_info.max)
            if row["end_s"] is None
            else Cell(say.duration(row["end_s"] - row["start_s"]), row["end_s"] - row["start_s"]),
        ]
        for row in outages[:most_rows]
    ]
    if rows:
        names = [say("column_from"), say("health_column_node"), *header(say, "kind", "reason", "lasted")]
        title = first_rows(say, len(rows), len(outages))
        yield without_unknown_columns(Table(title, names, rows, text_columns=(0, 1, 2, 3)))


def node_document(node: Node, lang: Language, most_rows: int) -> Document:
    statement, own, say, clock = (
        node.statement,
        node.node,
        phrases_of(node.statement, lang),
        node.statement.window.clock,
    )
    signs = [say("sign_and_remedy", evidence=sign.evidence, remedy=sign.remedy) for sign in node.signs]
    signals = [
        [
            time_cell(clock, row["last_s"]),
            *(Cell(row[key] or UNKNOWN) for key in ("kind", "detail", "device")),
            rough(row["total"]),
        ]
        for row in node.signals[:most_rows]
    ]
    health: list[Block] = [Notes("", signs)] if signs else []
    if signals:
        names = header(say, "last_seen", "kind", "detail", "device", "value")
        health.append(
            Table(first_rows(say, len(signals), len(node.signals)), names, signals, text_columns=(0, 1, 2, 3))
        )
    rows = [
        [
            job_cell(attempt),
            team_cell(attempt["account"], say),
            Cell(attempt["user"] or UNKNOWN),
            *attempt_cells(attempt, clock, say),
            decimal_cell(attempt["gpu_hours"], 2),
        ]
        for attempt in node.attempts
    ]
    names = [say("column_job"), say("dimension_account"), *header(say, "user", "from", "until", "outcome", "hours")]
    attempts = Table(first_rows(say, len(rows), own["attempts"]), names, rows, text_columns=(0, 1, 2, 3, 4, 5))
    leased = say("note_leased", hours=own["leased_gpu_hours"]) if own["leased_gpu_hours"] else ""
    figures = [
        Figure(say("figure_allocated"), say.compact(own["allocated_gpu_hours"]), leased),
        Figure(
            say("figure_unavailable"),
            say.compact(own["unavailable_gpu_hours"]),
            say.of(statement.unknown.get("unavailable")),
        ),
        Figure(say("figure_lost"), say.compact(own["lost_gpu_hours"]), say.of(statement.unknown.get("lost"))),
        activity_figure(say, own["active_share"], own["observed_gpu_hours"]),
        *[Figure(say("column_kwh"), say.compact(own["gpu_kwh"]))] * (own["gpu_kwh"] is not None),
    ]
    about = own["pool"], own["gpus"] and say("note_node_gpus", count=own["gpus"])
    sections = [
        Section(say("section_signs"), "", health),
        Section(say("section_outages"), "", list(outages_table(node.outages, clock, say, most_rows))),
        Section(
            say("section_attempts"), say("lead_node_attempts"), [without_unknown_columns(attempts)] if rows else []
        ),
    ]
    return part_document(
        statement, say, say("title_node", name=own["name"]), " · ".join(filter(None, about)), figures, sections
    )


def nodes_document(nodes: Nodes, lang: Language, most_rows: int) -> Document:
    statement, health, say = nodes.statement, nodes.node_health, phrases_of(nodes.statement, lang)
    rows = [
        [
            node_cell(node["name"]),
            Cell(node["pool"] or UNKNOWN),
            *(decimal_cell(node[f"{name}_gpu_hours"], 1) for name in ("allocated", "unavailable", "lost")),
            share_cell(node["active_share"], 1),
            decimal_cell(node["peak_temperature_c"], 0),
        ]
        for node in nodes.nodes[:most_rows]
    ]
    names = ["health_column_node", "dimension_pool", "rung_allocated", "fate_unavailable", "column_lost"]
    table = Table(
        first_rows(say, len(rows), len(nodes.nodes)),
        [*map(say, names), *header(say, "activity", "peak_temperature")],
        rows,
        text_columns=(0, 1),
    )
    headline = say("headline_no_health")
    if health:
        named = {sign.node for sign in health.signs} | {offender.node for offender in health.offenders}
        headline = say("headline_health", count=len(named))
    sections = [
        *([health_section(health, say, most_rows)] if health else []),
        Section(say("section_all_nodes"), say("lead_all_nodes"), [without_unknown_columns(table)] if rows else []),
    ]
    return part_document(statement, say, say("page_nodes"), headline, [], sections)
