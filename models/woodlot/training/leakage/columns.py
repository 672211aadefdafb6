"""Columns that could say when each row happened."""

import re
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from woodlot.base.arrays import Floats, Integers
from woodlot.training.leakage.sample import SampledColumn, TableSample, is_monotonic
from woodlot.training.rows import holds_periods, rank_in_time

_MAX_MISSING_TIMES = 0.1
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


def time_columns(sample: TableSample) -> list[SampledColumn]:
    """Dates, then periods, years and steps. Among those, sorted ones and then later ones lead."""
    found = [
        column
        for column in sample.columns.values()
        if column.missing_fraction <= _MAX_MISSING_TIMES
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


def follows_the_target(column: SampledColumn, sample: TableSample, *, is_feature: bool) -> bool:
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


# MERGED from woodlot.training.structure.keys:
# Columns that identify rows, such as order numbers.


_FEWEST_ROWS = 20
_NEARLY_ALL = 0.95
_MAX_MISSING_KEYS = 0.1
_FEWEST_STEPS = 15
_FEWEST_FOR_SPACING = 50
_MOST_VARIATION = 0.75
"""Of the steps between sorted values. Random amounts give a coefficient of variation near 1."""
_KEY_NAME = re.compile(
    r"(?i:(^|[\W_])([cgpu]?id|uuid|key|no|nr|num|number)\W*$|^id[\W_])|[a-z](Id|ID|Key|No|Num|Number)$"
)
_EVENT_NAME = re.compile(
    r"(?i)(application|booking|claim|event|invoice|order|receipt|ticket|transaction|txn)"
    r"[\W_]?(id|no|nr|num|number)\W*"
)
_AMOUNT_NAME = re.compile(
    r"(?i)(?<![a-z])(age|amount|area|balance|cost|distance|dose|height|income|length|price|rank"
    r"|revenue|salary|sales|score|size|temperature|total|value|weight)(?![a-z])"
)


def is_named_as_key(column: SampledColumn) -> bool:
    return bool(_KEY_NAME.search(column.name))


def is_named_as_event(column: SampledColumn) -> bool:
    """Such numbers are handed out as things happen."""
    return bool(_EVENT_NAME.fullmatch(column.name))


def is_key(column: SampledColumn) -> bool:
    """Amounts can all differ too, so a key must also be named as one, or look counted out."""
    if not (column.holds_whole_numbers or column.rules.holds_strings):
        return False
    if column.missing_fraction > _MAX_MISSING_KEYS:
        return False
    steps = np.diff(np.sort(column.present))
    if len(steps) + 1 < _FEWEST_ROWS or np.count_nonzero(steps) < _NEARLY_ALL * len(steps):
        return False
    if column.rules.holds_strings or is_named_as_key(column):
        return True
    if _AMOUNT_NAME.search(column.name) or holds_years(column) or is_named_as_timestamp(column):
        return False
    # Among random amounts, ties are half as common as the smallest step. A counter has none.
    n_ties, n_smallest = np.sum(steps == 0), np.sum(steps == steps[steps > 0].min())
    if n_smallest >= max(_FEWEST_STEPS, 10 * n_ties):
        return True
    is_evenly_spaced = steps.std() < _MOST_VARIATION * steps.mean()
    return bool(len(steps) >= _FEWEST_FOR_SPACING and column.is_sorted and is_evenly_spaced)


# MERGED from woodlot.training.structure.entities:
# Columns that could name the customer, firm or patient that several rows belong to.


_MAX_MISSING_ENTITIES = 0.5
_FEWEST_VALUES, _MANY_VALUES = 10, 30
_FEW_ROWS = 20
_FEWEST_PAIRS = 10
_LEAST_Z_SCORE = 3
_MOST_COLUMNS = 2
_NEARLY_ALL = 0.95
_NEARLY_CONSTANT = 0.8
_ENTITY_NAME = re.compile(
    r"(?i)(account|client|company|customer|e-?mail|employee|firm|household|member|participant"
    r"|patient|person|student|subject|user)([\W_]?(name|code|ref|address))?"
)


class EntityColumns(NamedTuple):
    """Columns with many values of few rows each, the likeliest first."""

    likely: list[SampledColumn]
    """Named as a key, or laid out as a panel."""
    possible: list[SampledColumn]
    """Their rows agree in the target, but so do those of a price or a product's name."""


def entity_columns(sample: TableSample, excluded: list[SampledColumn]) -> EntityColumns:
    outputs = sample.outputs if sample.n_classes else rankdata(sample.outputs, axis=0)
    likely, possible, agreements = [], [], {}
    for column in sample.columns.values():
        if column in excluded or column.missing_fraction > _MAX_MISSING_ENTITIES:
            continue
        sizes = np.unique(column.present, return_counts=True)[1]
        if len(sizes) < _FEWEST_VALUES or sizes.sum() - len(sizes) < _FEWEST_PAIRS:
            continue
        if _is_keyed(column, sizes) or _is_panel(column, sizes):
            likely.append(column)
            agreements[column] = _agreement(column, outputs) if is_code(column) else 0.0
        elif _has_small_groups(sizes) or (is_code(column) and _has_many_values(sizes)):
            agreement = _agreement(column, outputs)
            # Large groups are more often regions, unless the target is an attribute of each.
            if agreement > (0 if _has_small_groups(sizes) else _NEARLY_CONSTANT):
                possible.append(column)
                agreements[column] = agreement * (2 if is_code(column) else 1)
    likely.sort(
        key=lambda each: (not is_code(each), -agreements[each], not each.holds_whole_numbers)
    )
    possible.sort(key=lambda each: -agreements[each])
    return EntityColumns(likely[:_MOST_COLUMNS], possible[:_MOST_COLUMNS])


def is_code(column: SampledColumn) -> bool:
    """Whether only the equality of its values means anything."""
    return column.rules.holds_strings or (
        column.holds_whole_numbers and _is_named_as_entity(column)
    )


def groups_of(column: SampledColumn) -> Integers:
    """Each row without a value is a group of its own."""
    return np.unique(column.values, return_inverse=True, equal_nan=False)[1]


def identifies_groups(column: SampledColumn, groups: Integers) -> bool:
    """Whether its values stay within one group each, as a customer's e-mail address does."""
    is_present, n_groups = ~np.isnan(column.values), groups.max() + 1
    values = groups_of(column)[is_present]
    pairs = np.unique(values * n_groups + groups[is_present])
    n_groups_of_value = np.bincount(pairs // n_groups)
    return bool(len(values) and np.mean(n_groups_of_value[values] == 1) >= _NEARLY_ALL)


def _typical_size(sizes: Integers) -> float:
    """A mean over rows, or a long tail of rare values would hide a few very common ones."""
    return float(np.average(sizes, weights=sizes))


def _has_small_groups(sizes: Integers) -> bool:
    """Only then will new rows bring new values. One of a few stores or regions will recur."""
    return _typical_size(sizes) <= (_FEW_ROWS if len(sizes) >= _MANY_VALUES else len(sizes) / 4)


def _has_many_values(sizes: Integers) -> bool:
    return len(sizes) >= max(_MANY_VALUES, _typical_size(sizes) / 5)


def _is_named_as_entity(column: SampledColumn) -> bool:
    return is_named_as_key(column) or bool(_ENTITY_NAME.fullmatch(column.name))


def _is_keyed(column: SampledColumn, sizes: Integers) -> bool:
    is_key = is_code(column) and _is_named_as_entity(column)
    return is_key and (_has_many_values(sizes) or _has_small_groups(sizes))


def _is_panel(column: SampledColumn, sizes: Integers) -> bool:
    """Each value's rows stand together in the file, or most values have equally many rows."""
    if np.median(sizes) < 2:
        return False
    n_runs = 1 + np.count_nonzero(np.diff(column.present))
    most_rows = len(sizes) if len(sizes) >= _MANY_VALUES else len(sizes) / 1.5
    if _NEARLY_ALL * n_runs <= len(sizes) and _typical_size(sizes) <= most_rows:
        return True
    is_balanced = np.mean(sizes == np.median(sizes)) > 0.5
    has_more_values_than_rows = len(sizes) >= max(_MANY_VALUES, _typical_size(sizes))
    return bool(is_balanced and (has_more_values_than_rows or _has_small_groups(sizes)))


def _agreement(column: SampledColumn, outputs: Floats) -> float:
    """About the fraction of the target's variance that only equal values explain, or else 0.

    Neighbours in the column's order are compared. For a code, equal neighbours must agree more
    than any two rows. For an amount, they must agree more than unequal neighbours.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(column.values)))
    rows = rows[np.argsort(column.values[rows], kind="stable")]
    distances = np.square(np.diff(outputs[rows], axis=0)).sum(axis=1)
    is_equal, by_chance = np.diff(column.values[rows]) == 0, 2 * outputs.var(axis=0).sum()
    equal, unequal = distances[is_equal], distances[~is_equal]
    if is_code(column):
        excess, variance = by_chance - equal.mean(), distances.var() / len(equal)
    else:
        excess = unequal.mean() - equal.mean()
        variance = distances.var() * (1 / len(equal) + 1 / len(unequal))
    is_significant = excess > _LEAST_Z_SCORE * np.sqrt(variance)
    return float(excess / by_chance * is_equal.mean()) if is_significant else 0.0
