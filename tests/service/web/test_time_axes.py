"""The labels of a time axis, from hours to years."""

import re
from datetime import datetime

import pytest

from woodlot_service.web.chart_svg import draw
from woodlot_service.web.charts import Axis, Chart, Series


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("2026-12-30T21", "2027-01-01T01", ["31 Dec", "12:00", "01 Jan"]),
        ("2026-12-24T12", "2027-01-01T06", ["25 Dec", "27 Dec", "29 Dec", "01 Jan"]),
        ("2026-11-20T00", "2027-01-02T00", ["01 Dec", "15 Dec", "01 Jan"]),
        ("2025-11-24T00", "2027-01-18T00", ["2026", "May", "Sep", "2027"]),
    ],
)
def test_labels_name_the_day_and_do_not_collide(start, end, expected):
    span = tuple(datetime.fromisoformat(f"{each}:00Z").timestamp() for each in (start, end))
    series = [Series(span, [0, 1], "Rows", 1, "knots")]
    chart = Chart("Rows", "", "", Axis("Time", "time", limits=span), Axis("Rows", "count"), series)

    texts = re.findall(r"<text[^>]*>([^<]*)", draw(chart, standalone=False))

    assert texts[: texts.index("Time")] == expected
