"""What a chart shows. `chart_svg` draws it, and is imported only then, since that is slow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup

Values = Sequence[float | None]

SERIES_COLOURS = 8


@dataclass(frozen=True)
class Series:
    x: Values
    y: Values
    label: str | None = None
    colour: int = 1
    """From 1 to `SERIES_COLOURS`; 0 is the grey of a guide."""
    style: Literal["line", "thin", "guide", "knots", "dots", "spot", "bars"] = "line"
    """With `bars`, `x` holds their edges."""


@dataclass(frozen=True)
class Axis:
    title: str
    unit: Literal["share", "score", "amount"] = "share"
    """A share, shown in percent, and a score run from 0 to 1."""


@dataclass(frozen=True)
class Chart:
    title: str
    reading: str
    """How to read it."""
    finding: str
    """What it shows, for those who cannot see it."""
    x: Axis
    y: Axis
    series: Sequence[Series]

    def inline(self) -> Markup:
        """In the page's colours and type. The page adds the legend, so that long labels wrap."""
        from woodlot_service.web import chart_svg

        return Markup(chart_svg.draw(self, alone=False))

    def as_file(self) -> str:
        from woodlot_service.web import chart_svg

        return chart_svg.draw(self, alone=True)
