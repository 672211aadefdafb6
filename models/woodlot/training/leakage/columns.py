"""Heuristics that pick out three kinds of column by name and by values.

- A key differs in nearly every row, like an order number. It is left out of the features.
- A time column says when each row was recorded.
- An entity column names the customer, firm or patient that several rows belong to.

Time and entity columns are only candidates, which `choice.py` tests for leakage.
"""

import re
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from woodlot.base.arrays import Floats, Integers
from woodlot.schema import Column
from woodlot.training.leakage.sample import (
    MIN_SAMPLE_ROWS,
    SampledColumn,
    TableSample,
    is_monotonic,
)
from woodlot.training.rows import holds_periods, rank_in_time

_NEARLY_ALL = 0.95


def _any_word_of(words: str) -> re.Pattern[str]:
    """A pattern that finds any of these words in a snake_case or camelCase name."""
    return re.compile(rf"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))(?i:{words})(?![a-z])")


# Keys

_MIN_KEY_ROWS = 20
_MAX_MISSING_KEYS = 0.1
_MIN_COUNTER_STEPS = 15
_MIN_STEPS_FOR_SPACING = 50
_MAX_STEP_VARIATION = 0.75
"""The coefficient of variation of the steps between sorted keys. Random numbers give about 1."""
_KEY_NAME = re.compile(
    r"(?i:(^|[\W_])([cgpu]?id|uuid|key|no|nr|num|number)\W*$|^id[\W_])|[a-z](Id|ID|Key|No|Num|Number)$"
)
_EVENT_NAME = re.compile(
    r"(?i)(application|booking|claim|event|invoice|order|receipt|ticket|transaction|txn)"
    r"[\W_]?(id|no|nr|num|number)\W*"
)
_QUANTITY_NAME = re.compile(
    r"(?i)(?<![a-z])(age|amount|area|balance|cost|distance|dose|height|income|length|price|rank"
    r"|revenue|salary|sales|score|size|temperature|total|value|weight)(?![a-z])"
)


def is_key(column: SampledColumn) -> bool:
    """Whether a column identifies rows.

    A quantity can also differ in every row, so integers must have a key's name or look like a
    counter.
    """
    if column.spec.holds_words or not (column.holds_integers or column.spec.holds_strings):
        return False
    if column.missing_fraction > _MAX_MISSING_KEYS:
        return False
    steps = np.diff(np.sort(column.present))
    if len(steps) + 1 < _MIN_KEY_ROWS or np.count_nonzero(steps) < _NEARLY_ALL * len(steps):
        return False
    if column.spec.holds_strings or is_named_as_key(column):
        return True
    if _QUANTITY_NAME.search(column.name) or _holds_years(column) or _is_named_as_timestamp(column):
        return False
    # Among random integers, ties are half as common as the smallest step. A counter has no ties.
    n_ties, n_smallest = np.sum(steps == 0), np.sum(steps == steps[steps > 0].min())
    if n_smallest >= max(_MIN_COUNTER_STEPS, 10 * n_ties):
        return True
    is_evenly_spaced = steps.std() < _MAX_STEP_VARIATION * steps.mean()
    return bool(len(steps) >= _MIN_STEPS_FOR_SPACING and column.is_sorted and is_evenly_spaced)


def may_be_key(column: Column, n_distinct: int, n_rows: int) -> bool:
    """A cheap necessary condition for `is_key`, from a column's profile and the labelled rows."""
    has_key_type = column.holds_strings or (column.type == "number" and column.whole)
    has_key_type &= not column.holds_words
    return has_key_type and n_distinct >= min(n_rows, MIN_SAMPLE_ROWS) / 2


def is_named_as_key(column: SampledColumn) -> bool:
    return bool(_KEY_NAME.search(column.name))


def is_named_as_event(column: SampledColumn) -> bool:
    """Whether the name suggests numbers that are issued in time order, such as invoice numbers."""
    return bool(_EVENT_NAME.fullmatch(column.name))


# Times

_MAX_MISSING_TIMES = 0.1
_YEARS = (1800, 2100)
_UNIX_SECONDS = (6e8, 2.5e9)
_MIN_RANK_CORRELATION = 0.95
_TIMESTAMP_NAME = _any_word_of("date|datetime|epoch|timestamp|ts|unix|unixtime")
_YEAR_NAME = _any_word_of("year|yr|season")
_STEP_NAME = _any_word_of("step|timestep|wave|tick|year|^period$")
_UNIT_NAME = _any_word_of("t|time|period|hour|day|week|month|quarter|round")
_ATTRIBUTE_NAME = _any_word_of(
    "birth|birthdate|birthday|born|dob|built|build|blt|construction|constructed|founded"
    "|model|remod|renovated|renovation"
)
"""Names of dates that are attributes, such as a birth date, rather than a row's timestamp."""


def time_columns(sample: TableSample) -> list[SampledColumn]:
    """Possible time columns, best first: dates, then sorted ones, then later on average."""
    columns = [
        column
        for column in sample.columns.values()
        if column.missing_fraction <= _MAX_MISSING_TIMES
        and not _ATTRIBUTE_NAME.search(column.name)
        and _may_be_time(column)
        and np.ptp(column.present) > 0
    ]
    return sorted(
        columns,
        key=lambda c: (c.spec.type != "datetime", not c.is_sorted, -c.present.mean()),
    )


def orders_disagree(first: SampledColumn, second: SampledColumn) -> bool:
    """Whether two time columns order the rows differently. Order and delivery dates do not."""
    correlation = np.corrcoef(rank_in_time(first.cells), rank_in_time(second.cells))[0, 1]
    return bool(correlation < _MIN_RANK_CORRELATION)


def is_sorted_like_target(column: SampledColumn, sample: TableSample, *, is_feature: bool) -> bool:
    """Whether the column only reflects that the table was sorted by its target.

    A running total also rises with its date, but that is real leakage if the date is a feature.
    """
    order = np.argsort(rank_in_time(column.cells), kind="stable")
    targets = (sample.targets if sample.totals is None else sample.totals)[order]
    if sample.n_classes:
        return bool(np.count_nonzero(np.diff(targets)) < sample.n_classes)
    return is_monotonic(targets) and not is_feature


def _may_be_time(column: SampledColumn) -> bool:
    if column.spec.type != "number":
        return column.spec.type == "datetime" or holds_periods(column.cells)
    if _holds_years(column):
        return bool(_YEAR_NAME.search(column.name) or column.is_sorted)
    if _is_named_as_timestamp(column) or (_STEP_NAME.search(column.name) and column.spec.whole):
        return True
    # Unless the file is sorted by it, such a column holds durations, date parts or large numbers.
    may_be_time = _UNIT_NAME.search(column.name) or _lies_within(column, _UNIX_SECONDS)
    return bool(may_be_time and column.is_sorted)


def _holds_years(column: SampledColumn) -> bool:
    return _lies_within(column, _YEARS) and (column.holds_integers or column.is_sorted)


def _is_named_as_timestamp(column: SampledColumn) -> bool:
    return bool(_TIMESTAMP_NAME.search(column.name))


def _lies_within(column: SampledColumn, bounds: tuple[float, float]) -> bool:
    return bool(bounds[0] <= column.present.min() and column.present.max() <= bounds[1])


# Entities

_MAX_MISSING_ENTITIES = 0.5
_MIN_GROUPS, _MANY_GROUPS = 10, 30
_SMALL_GROUP_ROWS = 20
_MIN_REPEATS = 10
_MIN_Z_SCORE = 3
_MAX_ENTITY_COLUMNS = 2
_NEARLY_CONSTANT = 0.8
_ENTITY_NAME = re.compile(
    r"(?i)(account|client|company|customer|e-?mail|employee|firm|household|member|participant"
    r"|patient|person|student|subject|user)([\W_]?(name|code|ref|address))?"
)


class EntityColumns(NamedTuple):
    """Columns with many distinct values and few rows per value. The likeliest come first."""

    likely: list[SampledColumn]
    """Named like an id, or laid out as panel data."""
    possible: list[SampledColumn]
    """Rows with equal values have similar targets, but that is also true of a price."""


def entity_columns(sample: TableSample, excluded: list[SampledColumn]) -> EntityColumns:
    outputs = sample.outputs if sample.n_classes else rankdata(sample.outputs, axis=0)
    likely, possible, agreements = [], [], {}
    for column in sample.columns.values():
        if column in excluded or column.missing_fraction > _MAX_MISSING_ENTITIES:
            continue
        sizes = np.unique(column.present, return_counts=True)[1]
        if len(sizes) < _MIN_GROUPS or sizes.sum() - len(sizes) < _MIN_REPEATS:
            continue
        if _is_entity_id(column, sizes) or _is_panel(column, sizes):
            likely.append(column)
            agreements[column] = _target_agreement(column, outputs) if is_nominal(column) else 0.0
        elif _has_small_groups(sizes) or (is_nominal(column) and _has_many_groups(sizes)):
            agreement = _target_agreement(column, outputs)
            # Large groups are usually regions, unless the target is nearly constant within each.
            if agreement > (0 if _has_small_groups(sizes) else _NEARLY_CONSTANT):
                possible.append(column)
                agreements[column] = agreement * (2 if is_nominal(column) else 1)
    likely.sort(key=lambda c: (not is_nominal(c), -agreements[c], not c.holds_integers))
    possible.sort(key=lambda c: -agreements[c])
    return EntityColumns(likely[:_MAX_ENTITY_COLUMNS], possible[:_MAX_ENTITY_COLUMNS])


def is_nominal(column: SampledColumn) -> bool:
    """Whether the values are labels, whose order and size mean nothing."""
    return column.spec.holds_strings or (column.holds_integers and _is_named_as_entity(column))


def groups_of(column: SampledColumn) -> Integers:
    """A group number for each distinct value. Each row without a value is its own group."""
    return np.unique(column.values, return_inverse=True, equal_nan=False)[1]


def identifies_groups(column: SampledColumn, groups: Integers) -> bool:
    """Whether each value occurs in only one group, as a customer's e-mail address does."""
    is_present, n_groups = ~np.isnan(column.values), groups.max() + 1
    values = groups_of(column)[is_present]
    pairs = np.unique(values * n_groups + groups[is_present])
    n_groups_of_value = np.bincount(pairs // n_groups)
    return bool(len(values) and np.mean(n_groups_of_value[values] == 1) >= _NEARLY_ALL)


def _typical_size(sizes: Integers) -> float:
    """The mean group size over rows. A mean over groups would hide a few very large ones."""
    return float(np.average(sizes, weights=sizes))


def _has_small_groups(sizes: Integers) -> bool:
    """Only with small groups will new rows have unseen values. Stores and regions recur."""
    return _typical_size(sizes) <= (
        _SMALL_GROUP_ROWS if len(sizes) >= _MANY_GROUPS else len(sizes) / 4
    )


def _has_many_groups(sizes: Integers) -> bool:
    return len(sizes) >= max(_MANY_GROUPS, _typical_size(sizes) / 5)


def _is_named_as_entity(column: SampledColumn) -> bool:
    return is_named_as_key(column) or bool(_ENTITY_NAME.fullmatch(column.name))


def _is_entity_id(column: SampledColumn, sizes: Integers) -> bool:
    is_key = is_nominal(column) and _is_named_as_entity(column)
    return is_key and (_has_many_groups(sizes) or _has_small_groups(sizes))


def _is_panel(column: SampledColumn, sizes: Integers) -> bool:
    """Whether each value's rows are adjacent in the file, or most values have equally many rows."""
    if np.median(sizes) < 2:
        return False
    n_runs = 1 + np.count_nonzero(np.diff(column.present))
    max_size = len(sizes) if len(sizes) >= _MANY_GROUPS else len(sizes) / 1.5
    if _NEARLY_ALL * n_runs <= len(sizes) and _typical_size(sizes) <= max_size:
        return True
    is_balanced = np.mean(sizes == np.median(sizes)) > 0.5
    has_more_values_than_rows = len(sizes) >= max(_MANY_GROUPS, _typical_size(sizes))
    return bool(is_balanced and (has_more_values_than_rows or _has_small_groups(sizes)))


def _target_agreement(column: SampledColumn, outputs: Floats) -> float:
    """Estimate the fraction of target variance that equal values explain, or 0 if insignificant.

    The rows are sorted by the column, and adjacent targets are compared. For a nominal column,
    rows with equal values must be more alike than random pairs. For a quantity, they must be more
    alike than adjacent rows with unequal values.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(column.values)))
    rows = rows[np.argsort(column.values[rows], kind="stable")]
    distances = np.square(np.diff(outputs[rows], axis=0)).sum(axis=1)
    is_equal, by_chance = np.diff(column.values[rows]) == 0, 2 * outputs.var(axis=0).sum()
    equal, unequal = distances[is_equal], distances[~is_equal]
    if is_nominal(column):
        excess, variance = by_chance - equal.mean(), distances.var() / len(equal)
    else:
        excess = unequal.mean() - equal.mean()
        variance = distances.var() * (1 / len(equal) + 1 / len(unequal))
    is_significant = excess > _MIN_Z_SCORE * np.sqrt(variance)
    return float(excess / by_chance * is_equal.mean()) if is_significant else 0.0
