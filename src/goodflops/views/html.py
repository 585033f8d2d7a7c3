"""A Document as one HTML file that needs nothing from the network, or as a page that is served."""

from functools import cache
from importlib.util import find_spec
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from goodflops.spec.formats import printable
from goodflops.views import plotly_figures
from goodflops.views.document import Chart, Document
from goodflops.views.frame import Frame
from goodflops.views.palette import PALETTE
from goodflops.views.phrases import Phrases

MOST_ROWS = 200
_PAGE = Path(__file__).with_name("page")


ASSETS = ("page.css", "frame.css", "page.js", "levers.js", "plotly.min.js")


def asset(name: str) -> str:
    """Take plotly's script from its wheel, without the time that importing plotly takes."""
    spec = find_spec("plotly")
    assert spec and spec.origin
    folder = Path(spec.origin).parent / "package_data" if name == "plotly.min.js" else _PAGE
    return (folder / name).read_text(encoding="utf-8")


def _without_control_characters(value: object) -> object:
    return printable(value) if type(value) is str else value


@cache
def _environment() -> Environment:
    return Environment(
        loader=FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_without_control_characters,
    )


def render_html(document: Document, frame: Frame | None = None) -> str:
    has_charts = any(isinstance(block, Chart) for section in document.sections for block in section.blocks)
    return (
        _environment()
        .get_template("page.html")
        .render(
            document=document,
            say=Phrases(document.lang, None),
            palette=PALETTE,
            kind_of=lambda block: type(block).__name__,
            figure_of=lambda chart: plotly_figures.figure(chart, document.lang),
            asset=lambda name: Markup(asset(name)),
            has_charts=has_charts,
            frame=frame,
            href_of=frame.href_of if frame else lambda _: None,
        )
    )
