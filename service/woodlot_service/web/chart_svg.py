"""Draws a chart with matplotlib, as SVG with no style sheet, which a page's policy would refuse."""

import io
import threading
import warnings
import zlib
from typing import Any
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as PlotAxis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from woodlot.explain.tree_view import printable
from woodlot_service.web.charts import Axis, Chart, Series

# The light theme's. In a page each gives way to the variable that it stands for.
_SERIES = (
    "#8a938d", "#1f7a56", "#d9730d", "#3672d9", "#9552d1", "#c93b74", "#0f93a8", "#9a8200",
    "#7a5a44",
)  # fmt: skip
_TEXT, _GRID, _PAPER = "#59635d", "#e2e5e0", "#ffffff"
_VARIABLES = {_TEXT: "var(--muted)", _GRID: "var(--line)", _PAPER: "var(--surface)"} | {
    colour: f"var(--series-{number})" for number, colour in enumerate(_SERIES)
}
_FONT_SIZE, _LONGEST_LABEL = 10, 40
_SETTINGS: Any = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.size": _FONT_SIZE,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.labelpad": 7,
    "grid.color": _GRID,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 6,
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], _TEXT),
}
_STYLES: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 2},
    "thin": {"linewidth": 1.2},
    "guide": {"linewidth": 1, "linestyle": (0, (4, 3))},
    "knots": {"linewidth": 2, "marker": "o", "markersize": 4},
    "dots": {"linestyle": "", "marker": "o", "markersize": 4, "alpha": 0.5, "markeredgewidth": 0},
    "spot": {"linestyle": "", "marker": "o", "markersize": 9, "markeredgecolor": _PAPER},
}
_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))
_SVG, _LINK = "{http://www.w3.org/2000/svg}", "{http://www.w3.org/1999/xlink}href"

_one_at_a_time = threading.Lock()  # matplotlib's settings are global.
# Text stays text, so it is the reader's fonts that have to hold a label's script.
warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from font|Matplotlib currently does not")


def draw(chart: Chart, *, alone: bool) -> str:
    # Ids are hashed with the salt, and must differ between the charts of one page.
    salt = zlib.crc32(chart.title.encode())
    with _one_at_a_time, mpl.rc_context(_SETTINGS | {"svg.hashsalt": str(salt)}):
        figure = Figure((4.7, 3.3))
        axes = figure.add_axes((0.16, 0.15, 0.8, 0.82), frameon=False)
        marks = [_plot(axes, series) for series in chart.series]
        _scale(axes.xaxis, chart.x)
        _scale(axes.yaxis, chart.y)
        if alone:
            _add_legend(axes, chart, marks)
        text = io.StringIO()
        figure.savefig(
            text, format="svg", transparent=not alone, bbox_inches="tight" * alone or None
        )
    return _restyled(ElementTree.fromstring(text.getvalue()), chart, alone)


def _plot(axes: Axes, series: Series) -> Any:
    x, y, colour = np.array(series.x, float), np.array(series.y, float), _SERIES[series.colour]
    if series.style == "bars":
        return axes.stairs(y, x, fill=True, color=colour, alpha=0.75)
    return axes.plot(x, y, color=colour, **_STYLES[series.style])[0]


def _scale(drawn: PlotAxis, axis: Axis) -> None:
    drawn.set_label_text(axis.title)
    drawn.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    if axis.unit == "amount":
        drawn.set_major_formatter(FuncFormatter(lambda value, _: _brief(value)))
        return
    drawn.set_ticks(np.linspace(0, 1, 6))
    drawn.axes.set(**{f"{drawn.axis_name}lim": (-0.02, 1.02)})  # type: ignore[attr-defined]
    if axis.unit == "share":
        drawn.set_major_formatter(PercentFormatter(1, decimals=0))


def _brief(value: float) -> str:
    size, suffix = next((each for each in _SUFFIXES if abs(value) >= each[0]), (1, ""))
    return f"{value / size:.5g}{suffix}"


def _add_legend(axes: Axes, chart: Chart, marks: list[Any]) -> None:
    named = {mark: each.label for mark, each in zip(marks, chart.series, strict=True) if each.label}
    labels = [printable(label)[-_LONGEST_LABEL:] for label in named.values()]
    axes.legend(list(named), labels, frameon=False, loc="upper left", bbox_to_anchor=(0, -0.2))
    axes.set_title(chart.title)


def _restyled(root: ElementTree.Element, chart: Chart, alone: bool) -> str:
    for element in list(root.iter()):
        element.tag = element.tag.removeprefix(_SVG)
        element[:] = [each for each in element if not each.tag.endswith(("}style", "}metadata"))]
        if element.tag == "g":
            element.attrib.pop("id", None)
        if link := element.attrib.pop(_LINK, None):
            element.set("href", link)
        for declaration in filter(None, element.attrib.pop("style", "").split(";")):
            name, _, value = (part.strip() for part in declaration.partition(":"))
            if not name.startswith("font"):
                element.set(name, value if alone else _VARIABLES.get(value, value))
    root.attrib |= {
        "xmlns": _SVG.strip("{}"),
        "role": "img",
        "aria-label": printable(f"{chart.title}. {chart.finding}"),
        "font-family": "system-ui, sans-serif",
        "font-size": str(_FONT_SIZE + 1),
        "stroke-linejoin": "round",
    }
    return ElementTree.tostring(root, "unicode")
