"""The Documents of a window's findings, and of one team or job."""

from dataclasses import replace

from goodflops.ledger.drill_down import Job, Team
from goodflops.spec.formats import Language, Money
from goodflops.statement.result import NO_NAME, Group, Statement
from goodflops.views.document import Block, Cell, Document, Figure, Names, Section, Table
from goodflops.views.drill_down_parts import (
    activity_figure,
    attempt_cells,
    first_rows,
    held_figures,
    part_document,
    phrases_of,
    share_text,
)
from goodflops.views.estimate_parts import header
from goodflops.views.ledger_sections import jobs_table, operating_table, team_cell, without_unknown_columns
from goodflops.views.phrases import UNKNOWN, decimal_cell, job_cell, node_cell, share_cell
from goodflops.views.statement_page import findings_sections


def findings_document(statement: Statement, lang: Language) -> Document:
    say, sections = phrases_of(statement, lang), findings_sections(statement, phrases_of(statement, lang))
    headline = say("headline_no_findings")
    for largest in statement.findings[:1]:
        size = Money(largest.amount, say.currency) if largest.amount else say("gpu_hours", hours=largest.gpu_hours)
        headline = say("headline_findings", title=largest.title, size=size)
    return part_document(statement, say, say("page_findings"), headline, [], sections)


def team_document(team: Team, lang: Language, most_rows: int) -> Document:
    statement, own, say = team.statement, team.team, phrases_of(team.statement, lang)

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
    return part_document(
        statement,
        say,
        say("title_team", name=team_cell(own.name, say).text),
        say("headline_team", hours=own.gpu_hours, share=own.gpu_hours / allocated if allocated else 0),
        [
            *held_figures(statement, say, own.gpu_hours, team.cost, team.lost_gpu_hours),
            activity_figure(say, own.active_share, own.observed_gpu_hours),
            *[Figure(say("figure_leased"), say.compact(team.leased_gpu_hours), say("note_leased_apart"))]
            * bool(team.leased_gpu_hours),
        ],
        [
            Section(say("section_largest"), "", list(jobs_table(team.jobs, say))),
            Section(say("section_breakdown"), "", [table(key, team.breakdown[key]) for key in shown]),
            Section(say("section_operations"), say("lead_operations"), [operating_table([own], say)]),
        ],
    )


def job_document(job: Job, lang: Language, most_rows: int) -> Document:
    statement, own, say = job.statement, job.job, phrases_of(job.statement, lang)
    rows = [
        [
            *attempt_cells(attempt, statement.window.clock, say),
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
    if job.others:
        others = [replace(job_cell(own | one), text=" · ".join(filter(None, one.values()))) for one in job.others]
        related.append(Names(say("table_other_jobs"), others))
    measured = [
        Figure(say("column_effective"), share_text(own["mfu"])),
        Figure(say("column_kwh"), say.compact(own["gpu_kwh"])),
        Figure(say("column_carbon_kg"), say.compact(own["carbon_kg"])),
    ]
    return part_document(
        statement,
        say,
        say("title_job", job=own["job"]),
        " · ".join(filter(None, (own["name"], own["user"], own["cluster"]))),
        [
            *held_figures(statement, say, own["gpu_hours"], own["cost"], own["lost_gpu_hours"]),
            activity_figure(say, own["active_share"], own["observed_gpu_hours"]),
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
