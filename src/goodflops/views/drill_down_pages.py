"""The Documents of a window's findings, of one team, job or node, and of all nodes."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version

from goodflops.ledger.drill_down import Job, Node, Nodes, Team
from goodflops.ledger.index import Row
from goodflops.spec.formats import Language, Money, percent
from goodflops.statement.result import NO_NAME, Clock, Group, Statement
from goodflops.views.document import Block, Cell, Document, Figure, Figures, Names, Notes, Section, Table
from goodflops.views.estimate_parts import header, rough
from goodflops.views.health_section import health_section
from goodflops.views.ledger_sections import jobs_table, operating_table, team_cell, without_unknown_columns
from goodflops.views.phrases import UNKNOWN, Phrases, decimal_cell, job_cell, node_cell, share_cell
from goodflops.views.statement_page import findings_sections, window_text


def _phrases(statement: Statement, lang: Language) -> Phrases:
    return Phrases(lang, statement.cost.currency if statement.cost else None)


def _document(
    statement: Statement, say: Phrases, title: str, headline: str, figures: list[Figure], sections: list[Section]
) -> Document:
    return Document(
        lang=say.lang,
        kind=statement.name or "",
        title=title,
        subtitle=say.of(window_text(statement)),
        headline=headline,
        figures=Figures(figures),
        warnings=Notes(say("section_warnings"), list(map(say.of, statement.warnings))),
        sections=sections,
        footer=say("footer", version=version("goodflops")),
    )


def _share(share: float | None) -> str:
    return UNKNOWN if share is None else percent(share)


def _held_figures(
    statement: Statement, say: Phrases, hours: float, cost: float | None, lost: float | None
) -> list[Figure]:
    return [
        Figure(say("figure_allocated"), say.compact(hours)),
        Figure(say("figure_cost"), say.money(cost), say.of(statement.unknown.get("cost")) or say("note_held_cost")),
        Figure(say("figure_lost"), say.compact(lost), say.of(statement.unknown.get("lost"))),
    ]


def _activity(say: Phrases, share: float | None, observed_hours: float | None) -> Figure:
    note = say("note_not_observed") if share is None else say("note_observed", hours=observed_hours)
    return Figure(say("column_activity"), _share(share), note)


def time_cell(clock: Clock, moment_s: float) -> Cell:
    return Cell(clock.label(moment_s // 60 * 60), moment_s)


def _attempt_cells(attempt: Row, clock: Clock, say: Phrases) -> list[Cell]:
    end = Cell(UNKNOWN) if attempt["is_open"] else time_cell(clock, attempt["end_s"])
    return [time_cell(clock, attempt["start_s"]), end, Cell(say(f"outcome_{attempt['outcome']}").capitalize())]


def findings_document(statement: Statement, lang: Language) -> Document:
    say, sections = _phrases(statement, lang), findings_sections(statement, _phrases(statement, lang))
    headline = say("headline_no_findings")
    for largest in statement.findings[:1]:
        size = Money(largest.amount, say.currency) if largest.amount else say("gpu_hours", hours=largest.gpu_hours)
        headline = say("headline_findings", title=largest.title, size=size)
    return _document(statement, say, say("page_findings"), headline, [], sections)


def team_document(team: Team, lang: Language, most_rows: int) -> Document:
    statement, own, say = team.statement, team.team, _phrases(team.statement, lang)

    def table(dimension: str, groups: list[Group]) -> Table:
        def label(name: str) -> str:
            if dimension == "outcome":
                return say(f"outcome_{name}").capitalize()
            return say("row_none") if name == NO_NAME else name

        rows = [
            [
                Cell(label(group.name)),
                decimal_cell(group.attempts, 0),
                decimal_cell(group.gpu_hours, 1),
                share_cell(group.gpu_hours, own.gpu_hours, "unobserved"),
                decimal_cell(group.lost_gpu_hours, 1),
                say.coins(group.cost),
            ]
            for group in groups[:most_rows]
        ]
        title = say("column_outcome" if dimension == "outcome" else f"dimension_{dimension}")
        names = [title, *header(say, "attempts", "hours", "share", "lost", "cost")]
        return without_unknown_columns(Table(first_rows(say, len(rows), len(groups)), names, rows))

    allocated = statement.gpu_hours["allocated"]
    shown = [key for key, groups in team.breakdown.items() if key != "pool" or len(statement.pools) > 1]
    return _document(
        statement,
        say,
        say("title_team", name=team_cell(own.name, say).text),
        say("headline_team", hours=own.gpu_hours, share=own.gpu_hours / allocated if allocated else 0),
        [
            *_held_figures(statement, say, own.gpu_hours, team.cost, team.lost_gpu_hours),
            _activity(say, own.active_share, own.observed_gpu_hours),
        ],
        [
            Section(say("section_largest"), say("lead_largest"), list(jobs_table(team.jobs, say))),
            Section(say("section_breakdown"), "", [table(key, team.breakdown[key]) for key in shown]),
            Section(say("section_operations"), say("lead_operations"), [operating_table([own], say)]),
        ],
    )


def first_rows(say: Phrases, shown: int, count: int) -> str:
    return say("table_first_rows", shown=shown, count=count) if shown < count else ""


def job_document(job: Job, lang: Language, most_rows: int) -> Document:
    statement, own, say = job.statement, job.job, _phrases(job.statement, lang)
    rows = [
        [
            *_attempt_cells(attempt, statement.window.clock, say),
            Cell(attempt["nodes"] or UNKNOWN),
            Cell(f"{attempt['gpus']:,g}", attempt["gpus"]),
            Cell(say.duration(attempt["wait_s"]), attempt["wait_s"]),
            decimal_cell(attempt["gpu_hours"], 2),
            decimal_cell(attempt["lost_gpu_hours"], 2),
        ]
        for attempt in job.attempts
    ]
    names = header(say, "from", "until", "outcome", "leased_nodes", "gpus", "waited", "hours", "lost")
    attempts = Table(first_rows(say, len(rows), job.attempts_total), names, rows, text_columns=(0, 1, 2, 3))
    pauses = [
        [Cell(say(f"cause_{cause}")), decimal_cell(hours, 2), share_cell(hours, own["gpu_hours"], "stalled")]
        for cause, hours in job.pauses.items()
    ]
    related: list[Block] = [Names(say("dimension_account"), [team_cell(own["account"], say)])]
    if job.nodes:
        title = f"{say('column_leased_nodes')} {first_rows(say, most_rows, len(job.nodes))}"
        related.append(Names(title, [node_cell(node) for node in job.nodes[:most_rows]]))
    if job.other_clusters:
        others = [replace(job_cell(own["job"], name), text=name) for name in job.other_clusters]
        related.append(Names(say("table_other_clusters"), others))
    measured = [
        Figure(say("column_effective"), _share(own["mfu"])),
        Figure(say("column_kwh"), say.compact(own["gpu_kwh"])),
        Figure(say("column_carbon_kg"), say.compact(own["carbon_kg"])),
    ]
    return _document(
        statement,
        say,
        say("title_job", job=own["job"]),
        " · ".join(filter(None, (own["name"], own["user"], own["cluster"]))),
        [
            *_held_figures(statement, say, own["gpu_hours"], own["cost"], own["lost_gpu_hours"]),
            _activity(say, own["active_share"], own["observed_gpu_hours"]),
            *(figure for figure in measured if figure.value != UNKNOWN),
        ],
        [
            Section(say("section_attempts"), say("lead_attempts"), [without_unknown_columns(attempts)]),
            Section(
                say("section_pauses"), "", [Table("", header(say, "cause", "hours", "share"), pauses)] if pauses else []
            ),
            Section(say("section_related"), "", related),
        ],
    )


def outages_table(outages: list[Row], clock: Clock, say: Phrases, most_rows: int) -> Iterator[Table]:
    rows = [
        [
            time_cell(clock, row["start_s"]),
            node_cell(row["node"]) if "node" in row else Cell(UNKNOWN),
            Cell(say(f"cause_{row['cause']}")),
            Cell(row["reason"] or UNKNOWN),
            Cell(say("row_still_lasts"), float("inf"))
            if row["end_s"] is None
            else Cell(say.duration(row["end_s"] - row["start_s"]), row["end_s"] - row["start_s"]),
        ]
        for row in outages[:most_rows]
    ]
    if rows:
        names = [say("column_from"), say("health_column_node"), *header(say, "cause", "reason", "lasted")]
        title = first_rows(say, len(rows), len(outages))
        yield without_unknown_columns(Table(title, names, rows, text_columns=(0, 1, 2, 3)))


def node_document(node: Node, lang: Language, most_rows: int) -> Document:
    statement, own, say, clock = node.statement, node.node, _phrases(node.statement, lang), node.statement.window.clock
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
            job_cell(attempt["job"], attempt["cluster"]),
            team_cell(attempt["account"], say),
            Cell(attempt["user"] or UNKNOWN),
            *_attempt_cells(attempt, clock, say),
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
            say("row_hours_of", name=say("fate_unavailable")),
            say.compact(own["unavailable_gpu_hours"]),
            say.of(statement.unknown.get("unavailable")),
        ),
        Figure(say("figure_lost"), say.compact(own["lost_gpu_hours"]), say.of(statement.unknown.get("lost"))),
        _activity(say, own["active_share"], own["observed_gpu_hours"]),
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
    return _document(
        statement, say, say("title_node", name=own["name"]), " · ".join(filter(None, about)), figures, sections
    )


def nodes_document(nodes: Nodes, lang: Language, most_rows: int) -> Document:
    statement, health, say = nodes.statement, nodes.node_health, _phrases(nodes.statement, lang)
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
    return _document(statement, say, say("page_nodes"), headline, [], sections)
