"""From one input for each column to the feature matrix, as `Schema.encode` makes it."""

import numpy as np

from woodlot.base.data import UNSEEN_CATEGORY
from woodlot.base.onnx_graph import ML_DOMAIN, Graph, Tensor
from woodlot.schema.datetimes import SECONDS_PER_DAY, calendar_features
from woodlot.schema.encoders import Encoder, ModelColumn

_DAYS_IN_4_CENTURIES, _DAYS_IN_4_YEARS = 146_097, 1_461
_FIRST_MARCH = int(np.datetime64("2000-03-01").astype(np.int64))
"""The day after a leap day that ends a cycle of four centuries."""
_BYTES_PER_WORD = 10  # Its code, and protobuf's tags and length.


def features_of(graph: Graph, column: ModelColumn, name: str) -> list[Tensor]:
    """Declare a column's input. Its features are each rows by 1, or by more."""
    cells = graph.input(name, object if column.holds_strings else np.float64, ["rows"])
    encoder = Encoder(column)
    values = _codes(cells, encoder) if column.holds_strings else _without_sentinels(cells, encoder)
    values = values.apply("Unsqueeze", [1])
    if not column.calendar_parts:
        return [values]
    return [values, _calendar(values).columns(np.arange(len(column.calendar_parts)))]


def _codes(words: Tensor, encoder: Encoder) -> Tensor:
    column = encoder.column
    # ONNX's only operator that changes case needs a locale, so the usual spellings are listed.
    cases = (str.lower, str.upper, str.title, str.capitalize)
    recased = [case(category) for category in column.categories for case in cases]
    known = dict.fromkeys(
        ["", *column.missing, *column.categories, *column.case_variants, *recased]
    )
    keys = [word.encode() for word in known]
    words.graph.count_bytes(sum(map(len, keys)) + _BYTES_PER_WORD * len(keys))
    codes = words.apply(
        "LabelEncoder",
        domain=ML_DOMAIN,
        keys_strings=np.array(keys, object),
        values_floats=np.array([encoder.encode_cell(word) for word in known], np.float32),
        default_float=UNSEEN_CATEGORY,
    )
    return codes.astype(np.float64)


def _without_sentinels(numbers: Tensor, encoder: Encoder) -> Tensor:
    """A sentinel such as 0 is no gap where that number is how a date or `false` is sent."""
    sentinels = encoder.parser.missing_numbers
    by_type = {"number": sentinels, "boolean": sentinels - {0, 1}}
    for sentinel in sorted(by_type.get(encoder.column.type, ())):
        numbers = numbers.apply("Equal", float(sentinel)).choose(np.nan, numbers)
    return numbers


def _calendar(moments: Tensor) -> Tensor:
    """What `calendar_features` gives."""
    is_gap, day = moments.isnan(), float(SECONDS_PER_DAY)
    seconds = is_gap.choose(0.0, moments)
    remainder = seconds.apply("Mod", day, fmod=1)
    borrowed = remainder.apply("Less", 0.0).astype(np.float64)
    days = ((seconds - remainder) / day - borrowed).astype(np.int64)
    hour = (remainder + borrowed * day) / 3600.0
    weekday = ((days + 3) % 7).astype(np.float64)

    # From March on, a leap day comes last. Counted in quarter days, all centuries are then equally
    # long, and so are a century's years.
    day_of_century = ((days - _FIRST_MARCH) * 4 + 3) % _DAYS_IN_4_CENTURIES / 4
    day_of_year = (day_of_century * 4 + 3) % _DAYS_IN_4_YEARS / 4
    leap_year = calendar_features(np.arange(_FIRST_MARCH - 366.0, _FIRST_MARCH) * day)
    month_and_day = day_of_year.columns(0).look_up(leap_year[:, :2])
    return is_gap.choose(np.nan, month_and_day.hstack(weekday, hour))
