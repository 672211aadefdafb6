"""The ways in which a table's rows may be related, each with the folds that would respect it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from woodlot.data import FeatureMatrix, TrainingSet
from woodlot.evaluation.splits import holdout
from woodlot.training.duplicates import copied_fractions, group_duplicates
from woodlot.training.structure import entities, keys, times
from woodlot.training.structure.leakage import Folds
from woodlot.training.structure.sample import Sample, SampledColumn
from woodlot.training.time_order import rank_in_time
from woodlot.training.validation import GroupValidation, KFoldValidation, Method, TimeValidation

_MOST_TIME_COLUMNS = 2
_SMALL_RATIO = 1.1
_LARGE_RATIO = 1.4
"""For a column that may well be neither an entity nor a time, such as a price."""


@dataclass(frozen=True)
class Proposal:
    validation: Method
    folds: Folds
    least_ratio: float
    """By how much its folds must raise the error."""
    identifiers: list[str] = field(default_factory=list)
    """The features that only tell its groups apart."""


def propose(sample: Sample, features: list[str]) -> tuple[list[Proposal], list[Proposal]]:
    """The likely ways, and those to try if none of these matters."""
    dated = times.time_columns(sample)
    keyed, repeated = entities.entity_columns(sample, dated)
    # Where rows are appended as they happen, their numbers tell the time.
    numbers = [each for each in sample.columns.values() if each.holds_whole_numbers]
    numbers = [each for each in numbers if each not in dated and keys.is_key(each)]
    events = [each for each in numbers if keys.is_named_as_event(each)]
    counters = [each for each in numbers if each.is_sorted and each not in events]
    likely = [
        *(
            _by_entity(each, sample, features, _SMALL_RATIO)
            for each in keyed
            if entities.is_code(each)
        ),
        # Where whole rows are repeated, every column looks like a panel's, so these come first.
        *_by_duplicates(sample, features),
        *(
            _by_entity(each, sample, features, _LARGE_RATIO)
            for each in keyed
            if not entities.is_code(each)
        ),
        *_by_time((dated or events)[:_MOST_TIME_COLUMNS], sample, features, _SMALL_RATIO),
    ]
    possible = [
        *(_by_entity(each, sample, features, _LARGE_RATIO) for each in repeated),
        *_by_time(counters[:1], sample, features, _LARGE_RATIO),
    ]
    return likely, possible


def _by_entity(
    column: SampledColumn, sample: Sample, features: list[str], least_ratio: float
) -> Proposal:
    groups = entities.groups_of(column)
    codes = [sample.columns[name] for name in features if entities.is_code(sample.columns[name])]
    identifiers = [each.name for each in codes if entities.identifies_groups(each, groups)]
    folds = Folds.by_group(sample, groups)
    return Proposal(GroupValidation(column=column.name), folds, least_ratio, identifiers)


def _by_duplicates(sample: Sample, features: list[str]) -> Iterator[Proposal]:
    values = np.column_stack([sample.columns[name].values for name in features])
    matrix = FeatureMatrix(values, np.zeros(len(features), np.int64))
    data = TrainingSet(matrix, sample.targets, np.ones(sample.n_rows), sample.n_classes)
    if any(copied_fractions(data, *holdout(data, 1 / 3, seed=0))):
        folds = Folds.by_group(sample, group_duplicates(matrix))
        yield Proposal(KFoldValidation(group_duplicates=True), folds, _SMALL_RATIO)


def _by_time(
    columns: list[SampledColumn], sample: Sample, features: list[str], least_ratio: float
) -> Iterator[Proposal]:
    for column in columns:
        if not times.follows_the_target(column, sample, is_feature=column.name in features):
            validation = TimeValidation(
                column=column.name, allow_missing=sample.may_have_missing(column)
            )
            yield Proposal(
                validation, Folds.by_time(sample, rank_in_time(column.cells)), least_ratio
            )
