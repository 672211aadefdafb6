"""Draws a `Chart` as SVG with matplotlib.

Styles become attributes, because the pages' Content Security Policy forbids inline style sheets.
"""

import io
import threading
import warnings
import zlib
from datetime import UTC, datetime
from typing import Any
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as PlotAxis
from matplotlib.axis import YAxis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, num2date
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from woodlot.explain.tree_view import printable
from woodlot_service.web.charts import Axis, Chart, Series

# The light theme's colours. In a page, each is replaced by its CSS variable.
_SERIES = (
    "#8a938d", "#1f7a56", "#d9730d", "#3672d9", "#9552d1", "#c93b74", "#0f93a8", "#9a8200",
    "#7a5a44",
)  # fmt: skip
_TEXT, _GRID, _BACKGROUND = "#59635d", "#e2e5e0", "#ffffff"
_VARIABLES = {_TEXT: "var(--muted)", _GRID: "var(--line)", _BACKGROUND: "var(--surface)"} | {
    colour: f"var(--series-{number})" for number, colour in enumerate(_SERIES)
}
_FONT_SIZE, _MAX_LABEL_LENGTH, _MAX_TICK_LENGTH = 10, 40, 20
_WIDTH, _HEIGHT, _HEIGHT_PER_TICK = 4.7, 3.3, 0.21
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
# For ticks that are years, months, days, hours, minutes or seconds apart.
_TIME_FORMATS = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%H:%M:%S"]
_ROUND_TIME_FORMATS = ["", "%Y", "%d %b", "%d %b", "%H:%M", "%H:%M:%S"]
_TIME_LABEL_WIDTH = 0.125  # As a fraction of the axis.
_STYLES: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 2},
    "thin": {"linewidth": 1.2},
    "guide": {"linewidth": 1, "linestyle": (0, (4, 3))},
    "dashes": {"linewidth": 1.2, "linestyle": (0, (4, 3)), "marker": "x", "markersize": 4},
    "knots": {"linewidth": 2, "marker": "o", "markersize": 4},
    "dots": {"linestyle": "", "marker": "o", "markersize": 4, "alpha": 0.5, "markeredgewidth": 0},
    "points": {"linestyle": "", "marker": "o", "markersize": 7},
    "spot": {"linestyle": "", "marker": "o", "markersize": 9, "markeredgecolor": _BACKGROUND},
}
_SUFFIXES = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"))
_SVG, _LINK = "{http://www.w3.org/2000/svg}", "{http://www.w3.org/1999/xlink}href"

_matplotlib_lock = threading.Lock()  # matplotlib's settings are global.
# The browser draws the labels in its own fonts, so matplotlib's missing glyphs are harmless.
warnings.filterwarnings("ignore", r"Glyph \d+ .*missing from font|Matplotlib currently does not")


def draw(chart: Chart, *, standalone: bool) -> str:
    """The chart as SVG. A standalone one has a title, a legend and fixed colours."""
    # Ids are hashed with the salt, and must differ between the charts of one page.
    salt = zlib.crc32(chart.title.encode())
    with _matplotlib_lock, mpl.rc_context(_SETTINGS | {"svg.hashsalt": str(salt)}):
        figure = Figure((_WIDTH, max(_HEIGHT, _HEIGHT_PER_TICK * (len(chart.y.ticks) + 3))))
        longest = min(max(map(len, chart.y.ticks), default=0), _MAX_TICK_LENGTH)
        left, shrink = max(0.16, 0.03 + 0.021 * longest), _HEIGHT / figure.get_figheight()
        box = left, 0.15 * shrink, 0.96 - left, 1 - 0.18 * shrink
        axes = figure.add_axes(box, frameon=False)
        marks = [_plot(axes, series) for series in chart.series]
        _format_axis(axes.xaxis, chart.x)
        _format_axis(axes.yaxis, chart.y)
        if standalone:
            _add_legend(axes, chart, marks)
        text = io.StringIO()
        figure.savefig(
            text,
            format="svg",
            transparent=not standalone,
            bbox_inches="tight" if standalone else None,
        )
    return _restyled(ElementTree.fromstring(text.getvalue()), chart, standalone)


def _plot(axes: Axes, series: Series) -> Any:
    x, y, colour = np.array(series.x, float), np.array(series.y, float), _SERIES[series.colour]
    if series.style == "bars":
        return axes.stairs(y, x, fill=True, color=colour, alpha=0.75)
    if series.interval:
        low, high = np.array(series.interval, float)
        if series.style == "guide":
            axes.fill_between(x, low, high, color=colour, alpha=0.18, linewidth=0)
        else:
            axes.vlines(x, low, high, color=colour, alpha=0.5, linewidth=1.5)
    return axes.plot(x, y, color=colour, **_STYLES[series.style])[0]


def _format_axis(plot_axis: PlotAxis, axis: Axis) -> None:
    plot_axis.set_label_text(axis.title)
    if axis.ticks:
        ticks = {place: _shortened(tick) for place, tick in enumerate(axis.ticks) if tick}
        plot_axis.set_ticks(list(ticks), list(ticks.values()))
        ends = -0.5, len(axis.ticks) - 0.5
        _set_limits(plot_axis, ends[::-1] if isinstance(plot_axis, YAxis) else ends)
        return
    if axis.limits and (margin := (axis.limits[1] - axis.limits[0]) / 20):
        _set_limits(plot_axis, (axis.limits[0] - margin, axis.limits[1] + margin))
    if axis.unit == "time":
        _mark_times(plot_axis)
        return
    steps = [1, 2, 2.5, 5, 10]
    plot_axis.set_major_locator(MaxNLocator(5, steps=steps, integer=axis.unit == "count"))
    if axis.unit == "percent":
        plot_axis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:z.4g}%"))
    elif axis.unit != "score":
        plot_axis.set_major_formatter(FuncFormatter(lambda value, _: _abbreviate(value)))
    if axis.unit in ("percent", "score") and not axis.limits:
        plot_axis.set_ticks(np.linspace(0, 1, 6))
        _set_limits(plot_axis, (-0.02, 1.02))


def _mark_times(plot_axis: PlotAxis) -> None:
    start, end = plot_axis.get_view_interval()
    ends = datetime.fromtimestamp(start, UTC), datetime.fromtimestamp(end, UTC)
    locator = AutoDateLocator(UTC, minticks=2, maxticks=5)
    days = np.array(locator.tick_values(*ends))
    times = np.array([tick.timestamp() for tick in num2date(days, UTC)])
    formatter = ConciseDateFormatter(locator, UTC, _TIME_FORMATS, zero_formats=_ROUND_TIME_FORMATS)
    labels = np.array(formatter.format_ticks(days))
    is_shown = (start <= times) & (times <= end)
    # Days are counted anew each month, so the label of the 31st would run into that of the 1st.
    is_shown[:-1] &= ~is_shown[1:] | (np.diff(times) >= (end - start) * _TIME_LABEL_WIDTH)
    plot_axis.set_ticks(times[is_shown], labels[is_shown])


def _set_limits(plot_axis: PlotAxis, limits: tuple[float, ...]) -> None:
    plot_axis.axes.set(**{f"{plot_axis.axis_name}lim": limits})  # type: ignore[attr-defined]


def _shortened(label: str) -> str:
    """Keep both ends of a long label, since categories often share their start."""
    half = _MAX_TICK_LENGTH // 2
    is_long = len(label) > _MAX_TICK_LENGTH
    return printable(f"{label[:half]}…{label[1 - half :]}" if is_long else label)


def _abbreviate(value: float) -> str:
    size, suffix = next((each for each in _SUFFIXES if abs(value) >= each[0]), (1, ""))
    return f"{value / size:.5g}{suffix}"


def _add_legend(axes: Axes, chart: Chart, marks: list[Any]) -> None:
    named = {mark: each.label for mark, each in zip(marks, chart.series, strict=True) if each.label}
    labels = [printable(label)[-_MAX_LABEL_LENGTH:] for label in named.values()]
    axes.legend(list(named), labels, frameon=False, loc="upper left", bbox_to_anchor=(0, -0.2))
    axes.set_title(chart.title)


def _restyled(root: ElementTree.Element, chart: Chart, standalone: bool) -> str:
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
                element.set(name, value if standalone else _VARIABLES.get(value, value))
    root.attrib |= {
        "xmlns": _SVG.strip("{}"),
        "role": "img",
        "aria-label": printable(f"{chart.title}. {chart.alt_text}"),
        "font-family": "system-ui, sans-serif",
        "font-size": str(_FONT_SIZE + 1),
        "stroke-linejoin": "round",
    }
    return ElementTree.tostring(root, "unicode")
