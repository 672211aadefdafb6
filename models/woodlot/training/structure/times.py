"""Columns that could say when each row happened."""

import re

import numpy as np

from woodlot.training.structure.sample import Sample, SampledColumn, is_monotonic
from woodlot.training.time_order import holds_periods, rank_in_time

_MOST_MISSING = 0.1
_YEARS = (1800, 2100)
_UNIX_SECONDS = (6e8, 2.5e9)
_LEAST_CORRELATION = 0.95


def _any_word_of(words: str) -> re.Pattern[str]:
    """Finds them in snake_case and in camelCase."""
    return re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{words})(?![a-z])")


_TIMESTAMP_NAME = _any_word_of("date|datetime|epoch|timestamp|ts|unix|unixtime")
_YEAR_NAME = _any_word_of("year|yr|season")
_STEP_NAME = _any_word_of("step|timestep|wave|tick|year|^period$")
_UNIT_NAME = _any_word_of("t|time|period|hour|day|week|month|quarter|round")
_ATTRIBUTE_NAME = _any_word_of(
    "birth|birthdate|birthday|born|dob|built|build|blt|construction|constructed|founded"
    "|model|remod|renovated|renovation"
)
"""Such a date describes a person, a house or a car, and new rows are no later by it."""


def holds_years(column: SampledColumn) -> bool:
    return _lies_within(column, _YEARS) and (column.holds_whole_numbers or column.is_sorted)


def is_named_as_timestamp(column: SampledColumn) -> bool:
    return bool(_TIMESTAMP_NAME.search(column.name))


def time_columns(sample: Sample) -> list[SampledColumn]:
    """Dates, then periods, years and steps. Among those, sorted ones and then later ones lead."""
    found = [
        column
        for column in sample.columns.values()
        if column.missing_fraction <= _MOST_MISSING
        and not _ATTRIBUTE_NAME.search(column.name)
        and _tells_time(column)
        and np.ptp(column.present) > 0
    ]
    return sorted(
        found,
        key=lambda each: (each.rules.type != "datetime", not each.is_sorted, -each.present.mean()),
    )


def disagree(first: SampledColumn, second: SampledColumn) -> bool:
    """An order date and its delivery date, for one, give much the same order."""
    correlation = np.corrcoef(rank_in_time(first.cells), rank_in_time(second.cells))[0, 1]
    return bool(correlation < _LEAST_CORRELATION)


def follows_the_target(column: SampledColumn, sample: Sample, *, is_feature: bool) -> bool:
    """Whether the column's order is merely that of a table sorted by its target.

    A running total follows its date too, but a model that reads the date is flattered by that.
    """
    targets = sample.targets[np.argsort(rank_in_time(column.cells), kind="stable")]
    if sample.n_classes:
        return bool(np.count_nonzero(np.diff(targets)) < sample.n_classes)
    return is_monotonic(targets) and not is_feature


def _tells_time(column: SampledColumn) -> bool:
    if column.rules.type != "number":
        return column.rules.type == "datetime" or holds_periods(column.cells)
    if holds_years(column):
        return bool(_YEAR_NAME.search(column.name) or column.is_sorted)
    if is_named_as_timestamp(column) or (_STEP_NAME.search(column.name) and column.rules.whole):
        return True
    # Unless the file is in their order, these are durations, parts of a date or large amounts.
    may_be_time = _UNIT_NAME.search(column.name) or _lies_within(column, _UNIX_SECONDS)
    return bool(may_be_time and column.is_sorted)


def _lies_within(column: SampledColumn, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] <= column.present.min() and column.present.max() <= bounds[1])
