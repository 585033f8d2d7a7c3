"""Charts as the plain figures that plotly.js draws."""

import math
from typing import Any

from goodflops.spec.formats import Language, magnitude, printable
from goodflops.views.document import Chart, Curves, Sankey, Scaling, Series, Timeline, Tornado, Waterfall
from goodflops.views.palette import PALETTE

PlotlyFigure = dict[str, Any]

_GRID = "#e9ecf1"
_LEGEND = {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom", "traceorder": "normal"}
_SANKEY_HEIGHT_PX = 420
_SANKEY_GAP_PX = 17


def figure(chart: Chart, lang: Language) -> PlotlyFigure:
    match chart:
        case Sankey():
            data, layout = _sankey(chart)
        case Waterfall():
            data, layout = _waterfall(chart)
        case Timeline():
            data, layout = _timeline(chart, lang)
        case Curves():
            data, layout = _curves(chart, lang)
        case Tornado():
            data, layout = _tornado(chart, lang)
        case Scaling():
            data, layout = _scaling(chart)
    shared = {
        "paper_bgcolor": "#fff",
        "plot_bgcolor": "#fff",
        "font": {"size": 13, "color": "#22344f"},
        "dragmode": False,
    }
    return {"data": data, "layout": shared | layout}


def _text(text: str) -> str:
    """plotly.js reads a few HTML tags and entities in every label, and `%{...}` in hover texts."""
    lines = (
        printable(line).replace("&", "&amp;").replace("<", "&lt;").replace("%", "&#37;") for line in text.split("\n")
    )
    return "<br>".join(lines)


def _tint(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(PALETTE[colour][1:])
    return f"rgba({red},{green},{blue},{opacity})"


def _sankey(chart: Sankey) -> tuple[list[PlotlyFigure], PlotlyFigure]:
    nodes = [node for column in chart.columns for node in column]
    # Left to itself, plotly reorders the nodes. This is its scale, with our order.
    gap = _SANKEY_GAP_PX / _SANKEY_HEIGHT_PX
    scale = min((1 - gap * (len(column) - 1)) / sum(node.value for node in column) for column in chart.columns)
    xs, ys = [], []
    for index, column in enumerate(chart.columns):
        top = 0.0
        for node in column:
            xs.append(min(max(index / (len(chart.columns) - 1), 0.001), 0.999))
            ys.append(max(top + node.value * scale / 2, 0.001))
            top += node.value * scale + gap
    colours = [
        nodes[source if nodes[target].colour == "total" or nodes[source].colour == "loss" else target].colour
        for source, target, _ in chart.flows
    ]
    trace = {
        "type": "sankey",
        "arrangement": "fixed",
        "valueformat": ",.2f",
        "textfont": {"size": 13, "color": "#16233a", "shadow": "none"},
        "node": {
            "label": [f"{_text(node.label[:40])}  <b>{node.text}</b>" for node in nodes],
            "color": [PALETTE[node.colour] for node in nodes],
            "x": xs,
            "y": ys,
            "pad": _SANKEY_GAP_PX,
            "thickness": 14,
            "align": "left",
            "line": {"width": 0},
            "hoverinfo": "skip",
        },
        "link": {
            "source": [source for source, _, _ in chart.flows],
            "target": [target for _, target, _ in chart.flows],
            "value": [value for _, _, value in chart.flows],
            "color": [_tint(colour, 0.24) for colour in colours],
            "hoverinfo": "skip",
        },
    }
    return [trace], {"height": _SANKEY_HEIGHT_PX + 28, "margin": {"l": 10, "r": 10, "t": 12, "b": 16}}


def _waterfall(chart: Waterfall) -> tuple[list[PlotlyFigure], PlotlyFigure]:
    level, bases = 0.0, []
    for bar in chart.bars:
        level = bar.value if bar.value >= 0 else level + bar.value
        bases.append(0 if bar.value >= 0 else level)
    # plotly's own waterfall has one colour for all drops; here each has its fate's.
    trace = {
        "type": "bar",
        "x": [_text(bar.label) for bar in chart.bars],
        "y": [abs(bar.value) for bar in chart.bars],
        "base": bases,
        "text": [bar.text for bar in chart.bars],
        "textposition": "outside",
        "cliponaxis": False,
        "marker": {"color": [PALETTE[bar.colour] for bar in chart.bars]},
        "width": 0.62,
        "hoverinfo": "skip",
    }
    ends = [base if bar.value < 0 else bar.value for bar, base in zip(chart.bars, bases, strict=True)]
    steps = [
        {
            "type": "line",
            "x0": index + 0.31,
            "x1": index + 0.69,
            "y0": end,
            "y1": end,
            "line": {"width": 1, "color": "#9aa4b2"},
        }
        for index, end in enumerate(ends[:-1])
    ]
    return [trace], {
        "height": 330,
        "margin": {"l": 10, "r": 10, "t": 26, "b": 48},
        "shapes": steps,
        "xaxis": {"type": "category", "fixedrange": True, "tickangle": 0},
        "yaxis": _value_axis(chart.unit) | {"showticklabels": False, "showgrid": False},
    }


def _value_axis(unit: str) -> PlotlyFigure:
    title = {"text": _text(unit), "font": {"size": 12}}
    return {
        "title": title,
        "gridcolor": _GRID,
        "tickformat": ",~r",
        "automargin": True,
        "fixedrange": True,
        "rangemode": "tozero",
    }


def _timeline(chart: Timeline, lang: Language) -> tuple[list[PlotlyFigure], PlotlyFigure]:
    def trace(series: Series, **more: object) -> PlotlyFigure:
        return {
            "type": "scatter",
            "mode": "lines",
            "name": _text(series.label),
            "x": chart.edges,
            "y": [*series.values, series.values[-1]],
            "line": {"shape": "hv", "width": 0, "color": PALETTE[series.colour]},
            "fillcolor": _tint(series.colour, 0.92),
            "hovertemplate": "%{y:,.1f}",
            **more,
        }

    traces = [trace(series, stackgroup="fates") for series in chart.stacked]
    day = "%-m月%-d日" if lang == "zh" else "%-d %b"
    x_axis: PlotlyFigure = {"showgrid": False, "ticks": "outside", "tickcolor": "#9aa4b2", "automargin": True}
    if chart.axis:
        x_axis["title"] = {"text": _text(chart.axis), "font": {"size": 12}}
    else:
        formats = [
            ([None, 59_999], "%H:%M:%S"),
            ([60_000, 86_399_999], f"%H:%M<br>{day}"),
            ([86_400_000, 1.3e9], day),
            ([1.3e9, None], "%Y-%m"),
        ]
        x_axis["tickformatstops"] = [{"dtickrange": span, "value": pattern} for span, pattern in formats]
        x_axis["hoverformat"] = "%Y-%m-%d %H:%M"
    layout: PlotlyFigure = {
        "height": 420 if chart.strip else 320,
        "margin": {"l": 10, "r": 16, "t": 34, "b": 30},
        "hovermode": "x unified",
        "showlegend": True,
        "legend": _LEGEND,
        "xaxis": x_axis,
        "yaxis": _value_axis(chart.unit),
    }
    if chart.strip:
        traces.append(trace(chart.strip, fill="tozeroy", yaxis="y2"))
        x_axis["anchor"] = "y2"
        layout["yaxis"]["domain"] = [0.28, 1]
        layout["yaxis2"] = _value_axis(chart.unit) | {"domain": [0, 0.2], "nticks": 3}
    return traces, layout


def _curves(chart: Curves, lang: Language) -> tuple[list[PlotlyFigure], PlotlyFigure]:
    size, word = magnitude(max(abs(value) for series in chart.series for value in series.values) / 3, lang)
    traces = [
        {
            "type": "scatter",
            "mode": "lines",
            "name": _text(series.label),
            "y": [value / size for value in series.values],
            "line": {"width": 2.5, "color": PALETTE[series.colour]},
            "hovertemplate": "%{y:,.2f}" + word,
        }
        for series in chart.series
    ]
    return traces, {
        "height": 340,
        "margin": {"l": 10, "r": 16, "t": 34, "b": 30},
        "hovermode": "x unified",
        "showlegend": True,
        "legend": _LEGEND,
        "xaxis": _value_axis(chart.axis) | {"showgrid": False, "zeroline": False},
        "yaxis": _value_axis(chart.unit) | {"ticksuffix": word},
    }


def _tornado(chart: Tornado, lang: Language) -> tuple[list[PlotlyFigure], PlotlyFigure]:
    size, word = magnitude(max(abs(value) for _, *ends in chart.bars for value in ends) / 3, lang)
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": _text(name),
            "y": [_text(label) for label, _, _ in chart.bars],
            "x": [(ends[end] - chart.base) / size for _, *ends in chart.bars],
            "base": chart.base / size,
            "marker": {"color": PALETTE[colour]},
            "hoverinfo": "skip",
        }
        for end, (name, colour) in enumerate(zip(chart.ends, ("idle", "line"), strict=True))
    ]
    return traces, {
        "height": 110 + 34 * len(chart.bars),
        "margin": {"l": 10, "r": 16, "t": 34, "b": 30},
        "barmode": "overlay",
        "legend": _LEGEND,
        "xaxis": _value_axis(chart.unit) | {"ticksuffix": word, "rangemode": "normal"},
        "yaxis": {"type": "category", "autorange": "reversed", "automargin": True, "fixedrange": True},
    }


def _scaling(chart: Scaling) -> tuple[list[PlotlyFigure], PlotlyFigure]:
    lines = [
        {
            "type": "scatter",
            "mode": "lines" if index else "lines+markers",
            "name": _text(series.label),
            "x": chart.sizes,
            "y": series.values,
            "yaxis": "y2",
            "line": {"width": 2.5, "color": PALETTE[series.colour], "dash": "dot" if index else "solid"},
            "hovertemplate": "%{y:,.3r}",
        }
        for index, series in enumerate(chart.lines)
    ]
    bars = [
        {
            "type": "bar",
            "name": _text(series.label),
            "x": chart.sizes,
            "y": series.values,
            "marker": {"color": PALETTE[series.colour]},
            "hovertemplate": "%{y:.1f}%",
        }
        for series in chart.shares
    ]
    index, label = chart.mark
    at = {"x": index, "y": math.log10(chart.lines[0].values[index]), "yref": "y2"}
    return [*lines, *bars], {
        "height": 520,
        "margin": {"l": 10, "r": 16, "t": 34, "b": 30},
        "barmode": "stack",
        "hovermode": "x unified",
        "legend": _LEGEND,
        "annotations": [at | {"text": _text(label), "ax": 0, "ay": 36, "arrowcolor": PALETTE["total"]}],
        "xaxis": _value_axis(chart.axis) | {"type": "category", "showgrid": False},
        "yaxis": _value_axis(chart.share_unit) | {"domain": [0, 0.5], "range": [0, 100], "ticksuffix": "%"},
        "yaxis2": _value_axis(chart.line_unit) | {"domain": [0.56, 1], "type": "log", "dtick": 1},
    }
