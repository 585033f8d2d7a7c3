"""The Document of `goodflops place`."""

from importlib.metadata import version

from goodflops.placing.result import Placing
from goodflops.spec.formats import Language, Money
from goodflops.views.document import Block, Cell, Document, Figure, Figures, Notes, Section, Table
from goodflops.views.phrases import UNKNOWN, Phrases, decimal_cell


def _moment(result: Placing, time_s: float) -> str:
    return result.clock.label(round(time_s / 60) * 60)


def _tables(result: Placing, say: Phrases) -> list[Block]:
    options, place = result.options, say("column_venue")
    ranking = Table(
        "",
        [place, *(say(f"venue_{key}") for key in ("chip", "start", "end", "cost"))],
        [
            [
                Cell(one.place),
                Cell(one.chip or UNKNOWN),
                Cell(_moment(result, one.start_s)),
                Cell(_moment(result, one.end_s)),
                say.coins(one.cost),
            ]
            for one in options
        ],
        text_columns=(0, 1, 2, 3),
    )
    lines = [line for line in options[0].by_line if any(one.by_line[line] for one in options)]
    stages = [stage for stage in options[0].hours if any(one.hours[stage] for one in options)]
    return [
        ranking,
        Table(
            say("table_task_cost"),
            [place, *(say(f"part_{line}") for line in lines)],
            [[Cell(one.place), *(say.coins(one.by_line[line]) for line in lines)] for one in options],
        ),
        Table(
            say("table_task_hours"),
            [place, *(say(f"stage_{stage}") for stage in stages)],
            [[Cell(one.place), *(decimal_cell(one.hours[stage], 1) for stage in stages)] for one in options],
        ),
    ]


def placing_document(result: Placing, lang: Language) -> Document:
    say, figures = Phrases(lang, result.currency), []
    headline = say("headline_nowhere")
    if result.options:
        best, *others = result.options
        start = _moment(result, best.start_s)
        sentences = [say("headline_place", place=best.place, start=start, cost=Money(best.cost, result.currency))]
        sentences += [
            say("headline_next", place=one.place, more=Money(one.cost - best.cost, result.currency))
            for one in others[:1]
        ]
        headline = say.joined(sentences)
        saved = say("note_shift", amount=Money(best.saved_by_shift, result.currency)) * bool(best.saved_by_shift)
        figures = [
            Figure(say("figure_cost"), say.money(best.cost), best.place),
            Figure(say("venue_start"), start, saved),
            Figure(say("venue_end"), _moment(result, best.end_s)),
        ]
    excluded: list[Block] = [Notes(name, list(map(say.of, reasons))) for name, reasons in result.excluded.items()]
    lead = (
        say("lead_submitted", place=result.chosen, job=result.job_id)
        if result.job_id
        else say("lead_would_submit", place=result.chosen)
    )
    return Document(
        lang=lang,
        kind=say("title_placing"),
        title=result.name,
        subtitle=say("subtitle_placing", count=len(result.options) + len(result.excluded), zone=result.clock.zone.key),
        headline=headline,
        figures=Figures(figures),
        warnings=Notes(say("section_warnings"), list(map(say.of, result.warnings))),
        sections=[
            Section(say("section_ranking"), "", _tables(result, say) if result.options else []),
            Section(say("section_excluded"), "", excluded),
            Section(say("section_submission"), "", [Notes(lead, [result.command])] if result.command else []),
            Section(say("section_basis"), "", [Notes(say("table_assumptions"), list(map(say.of, result.assumptions)))]),
        ],
        footer=say("footer_placing", version=version("goodflops")),
    )
