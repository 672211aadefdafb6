"""A sheet as people lay it out gives the clean table."""

from datetime import date, datetime, time, timedelta

import pytest

from tests.io.formats import saved, workbook_of
from tests.schema.tables import codes, raw, schema_of, typed
from woodlot.base.errors import InputError
from woodlot.schema import json_rows

GRID = [("shop", "sold"), ("north", 1.234), ("south", 4)]


def test_a_report_with_a_title_units_totals_and_notes():
    lines = [
        [],
        ["Sales, 2024"],
        [],
        [" shop ", "sold", "share", "opened", "zip"],
        [None, "kg", "%"],
        ["north", 1.234, 0.125, date(2024, 1, 2), "01234"],
        [],
        ["south", "2.5", "50%", datetime(2024, 3, 4, 5, 6), 10115],
        ["west", 3, "#DIV/0!", None, "01234"],
        ["Total", 6.734],
        [],
        ["Source: the tills"],
    ]
    workbook = workbook_of(Sales=[[None, *line] for line in lines])
    workbook["Sales"].merge_cells("B2:F2")
    workbook["Sales"]["D6"].number_format = "0%"
    source, table = raw(saved(workbook)), typed(saved(workbook))
    assert table.data.to_pydict() == {
        "shop": ["north", "south", "west"],
        "sold": [1.234, 2.5, 3],
        "share": [0.125, 0.5, None],
        "opened": [datetime(2024, 1, 2), datetime(2024, 3, 4, 5, 6), None],
        "zip": ["01234", "10115", "01234"],
    }
    assert codes(source.warnings) == ["title", "units_row", "blank_rows", "totals_row", "footer"]
    assert (source.reading.sheet, source.reading.header_row) == ("Sales", 4)


def test_text_dates_decide_the_day_order_at_prediction_time():
    schema, sheet = schema_of("day\n2024-01-31\n"), [["day"], ["01/02/2024"], ["13/02/2024"]]
    features, _ = schema.encode(raw(saved(workbook_of(Data=sheet))))
    assert features.values[:, 1:3].tolist() == [[2, 1], [2, 13]]


def test_times_durations_and_names_that_are_not_text():
    grid = [("at", "took", 2024, "ok"), (time(9, 5), timedelta(hours=30), 1, True)]
    table = typed(saved(workbook_of(Data=grid)))
    assert json_rows(table.data) == [{"at": "09:05:00", "took": 108_000, "2024": 1, "ok": True}]
    assert [(warning["code"], warning.get("column")) for warning in table.warnings] == [
        ("duration", "took")
    ]


@pytest.mark.parametrize("epoch", [datetime(1899, 12, 30), datetime(1904, 1, 1)])
def test_dates_before_the_workbooks_first_day(epoch):
    days = [datetime(1850, 3, 4), datetime(1899, 1, 2, 5, 6), datetime(1902, 7, 8)]
    workbook = workbook_of(Data=[("owed", "born"), *((-5, day) for day in days)])
    workbook.epoch, workbook["Data"]["A2"].number_format = epoch, "0.00"
    table = typed(saved(workbook))
    assert table.data.to_pydict() == {"owed": [-5] * 3, "born": days}
    assert not table.warnings


def test_long_numbers_are_identifiers_that_may_have_lost_digits():
    cards = [123456789012345_000, 8944_5012_3456_7890_0000]
    grid = [("card", "mass"), (cards[0], 6e23), (cards[1], 2e17)]
    table = typed(saved(workbook_of(Data=grid)))
    assert table.data.to_pydict() == {"card": list(map(str, cards)), "mass": [6e23, 2e17]}
    assert codes(table.warnings) == ["rounded_digits", "identifier"]


def test_a_date_far_out_of_range_is_refused():
    workbook = workbook_of(Data=[["day"], [-1e20]])
    workbook["Data"]["A2"].number_format = "yyyy-mm-dd"
    with pytest.raises(InputError, match="workbook is damaged"):
        raw(saved(workbook))


def test_merged_cells_among_the_rows_get_a_warning():
    workbook = workbook_of(Data=GRID)
    workbook["Data"].merge_cells("A2:A3")
    (warning,) = raw(saved(workbook)).warnings
    assert (warning["code"], "line 2" in warning["message"]) == ("merged_cells", True)


def test_the_first_sheet_with_a_table_is_read_unless_one_is_named():
    other = [("a", "b"), (1, 2)]
    workbook = workbook_of(Cover=[["Read me"]], Lookup=other, Sales=GRID, Empty=[], Costs=other)
    workbook["Lookup"].sheet_state = "hidden"
    content = saved(workbook)
    (warning,) = raw(content).warnings
    assert (
        warning["message"]
        == "read the sheet 'Sales' and not 'Cover', 'Costs'; set `sheet` to choose"
    )
    for sheet in ("Costs", "costs", 5):
        source = raw(content, sheet=sheet)
        assert (json_rows(source.cells), source.warnings) == ([{"a": 1, "b": 2}], [])
    with pytest.raises(InputError, match="no sheet 'Cots'; did you mean 'Costs'"):
        raw(content, sheet="Cots")
    with pytest.raises(InputError, match="empty"):
        raw(content, sheet="Empty")


def test_the_header_row_is_the_sheets_own_number():
    content = saved(workbook_of(Data=[[], *GRID]))
    assert raw(content, header_row=3).cells.column_names == ["north", "1.234"]
    assert raw(content, header_row=0).cells["column_1"].to_pylist() == ["shop", "north", "south"]
    with pytest.raises(InputError, match="line 2 names both column 1 and column 2"):
        raw(saved(workbook_of(Data=[[], ["a", "a"], [1, 2]])))
