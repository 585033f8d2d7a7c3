"""The Document of `goodflops drill`."""

from importlib.metadata import version

from goodflops.drilling.drill import Drilled
from goodflops.drilling.outcome import Outcome
from goodflops.spec.formats import Language
from goodflops.views.document import Block, Document, Figures, Notes, Section
from goodflops.views.evidence_page import amount, nodes_text, text_table
from goodflops.views.phrases import Phrases


def _blocks(outcome: Outcome, say: Phrases) -> list[Block]:
    rows = [
        [
            f"drill.{outcome.name}.{key}",
            f"{value:.2f} s" if key.endswith("_time") else say("drill_yes" if value else "drill_no"),
        ]
        for key, value in outcome.metrics.items()
    ]
    rows += [[say("unit_gpu_hour"), amount(outcome.gpu_hours, "count")]] * (outcome.gpu_hours is not None)
    rows += [[say("figure_cost"), say.price(outcome.cost)]] * (outcome.cost is not None)
    remarks = list(map(say.of, outcome.problems)) + [say("record_caution", why=say("thin_on_cpu"))] * (
        outcome.conditions.get("device") == "cpu"
    )
    notes: list[Block] = [Notes(outcome.name, remarks)] if remarks else []
    return text_table("", [say("record_metric"), say("column_value")], rows) + notes


def drill_document(result: Drilled, lang: Language) -> Document:
    say = Phrases(lang, result.currency)
    failed = [one.name for one in result.outcomes if one.problems]
    plan: list[Block] = [Notes(name, list(map(say.of, steps))) for name, steps in result.plan.items()]
    state = "planned" if not result.evidence else "failed" if failed else "done"
    return Document(
        lang=lang,
        kind=say("title_drill"),
        title=say("title_drill"),
        subtitle=f"{nodes_text(result.nodes)} · {result.via}",
        headline=say(f"headline_drill_{state}", names=failed, folder=result.evidence),
        figures=Figures([]),
        warnings=Notes(say("section_warnings"), list(map(say.of, result.warnings))),
        sections=[
            Section(say("section_drill_results"), "", [block for one in result.outcomes for block in _blocks(one, say)])
            if result.evidence
            else Section(say("section_drill_plan"), say("lead_drill_plan"), plan)
        ],
        footer=say("footer_drill", version=version("goodflops")),
    )
