"""goodflops demo"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from goodflops.cli.options import Json, Lang, option
from goodflops.cli.output import reporting
from goodflops.spec.messages import Message

EXAMPLE = "goodflops demo --out demo"


def run(
    out: Annotated[Path, option("out", "DIR", "demo_out")] = Path("goodflops-demo"),
    as_json: Json = False,
    lang: Lang = None,
) -> None:
    with reporting(lang, as_json) as output:
        from goodflops.example.demo import demo
        from goodflops.views.report_page import report_document

        result, badge = demo(out, output.lang), Message("synthetic").text(output.lang)
        output.show(result, lambda rows: replace(report_document(result, output.lang, rows), badge=badge), None)
        output.tell(Message("story_open", file=out / "index.html").text(output.lang))
