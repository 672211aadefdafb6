"""Columns that could name the customer, firm or patient that several rows belong to."""

import re
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from woodlot.base.arrays import Floats, Integers
from woodlot.training.structure.keys import is_named_as_key
from woodlot.training.structure.sample import Sample, SampledColumn

_MOST_MISSING = 0.5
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


def entity_columns(sample: Sample, excluded: list[SampledColumn]) -> EntityColumns:
    outputs = sample.outputs if sample.n_classes else rankdata(sample.outputs, axis=0)
    likely, possible, agreements = [], [], {}
    for column in sample.columns.values():
        if column in excluded or column.missing_fraction > _MOST_MISSING:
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
