"""Chooses the validation method, and drops the features that only identify rows or groups.

For `auto`, each candidate entity or time column becomes a proposal, and so do duplicate rows. The
proposal that shows the most leakage wins. If none shows any, the folds are random.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, warn
from woodlot.evaluation.splits import holdout
from woodlot.schema import Table
from woodlot.schema.columns import Content
from woodlot.training.constraints import required_features
from woodlot.training.duplicates import (
    NOTABLE_DUPLICATE_FRACTION,
    duplicated_fractions,
    group_duplicates,
)
from woodlot.training.leakage.columns import (
    entity_columns,
    groups_of,
    identifies_groups,
    is_key,
    is_named_as_event,
    is_named_as_key,
    is_nominal,
    is_sorted_like_target,
    may_be_key,
    orders_disagree,
    time_columns,
)
from woodlot.training.leakage.probe import ErrorRatio, Probe, ProbeFolds
from woodlot.training.leakage.sample import SampledColumn, TableSample
from woodlot.training.request import TrainingRequest
from woodlot.training.rows import rank_in_time
from woodlot.training.validation import (
    AutoValidation,
    GroupValidation,
    KFoldValidation,
    TimeValidation,
    ValidationMethod,
)

_MIN_ROWS = 30
_MAX_TIME_COLUMNS = 2
_MIN_RATIO = 1.1
_MIN_RATIO_IF_DOUBTFUL = 1.4
"""The error ratio required of a column that may be neither an entity nor a time, like a price."""
_MIN_IMPROVEMENT = 1.2
"""A later proposal replaces an earlier one only if its error ratio is this many times higher."""
_LIKE_A_KEY = "differs in nearly every row, like a key"
_TESTS_SKIPPED = "some leakage tests were skipped, so check the validation method"


@dataclass(frozen=True)
class ValidationChoice:
    """A validation method, the reason for it, and the features that are safe to use."""

    features: list[str]
    warnings: list[WarningItem] = field(default_factory=list)
    validation: ValidationMethod = field(default_factory=KFoldValidation)
    """For `auto`, the number of folds or the holdout size is chosen later."""
    reason: str = "There are too few rows to show how they are related."
    contents: dict[str, Content] = field(default_factory=dict)
    """The names that keep only their text features, because their categories identify groups."""

    def without(self, names: list[str], why: str) -> "ValidationChoice":
        """Drop these features, with a warning for each."""
        remedy = "so it is left out of training; name it in 'features' to use it"
        warnings = [warn("identifier", f"column {name!r} {why}, {remedy}", name) for name in names]
        features = [name for name in self.features if name not in names]
        return replace(self, features=features, warnings=self.warnings + warnings)


def choose_validation(
    request: TrainingRequest, sample: TableSample, features: list[str], probe: Probe | None
) -> ValidationChoice:
    """Without a probe, nothing is fitted and `auto` gives random folds."""
    method, kept = request.validation, required_features(request).union(request.features or ())
    keys = [name for name in features if name in sample.columns and is_key(sample.columns[name])]
    choice = _drop_keys(sample, features, [name for name in keys if name not in kept])
    choice = _warn_of_keys(choice, [name for name in keys if name in kept])
    if isinstance(method, TimeValidation) and method.column is None:
        return _choose_time_column(choice, method, sample)
    if not isinstance(method, AutoValidation):
        choice = replace(choice, validation=method, reason="The request asked for this method.")
        return _without_group_categories(choice, sample)
    if probe is None or sample.n_rows < _MIN_ROWS or not np.ptp(sample.targets):
        return choice
    return _without_group_categories(_choose_by_leakage(choice, sample, probe, kept), sample)


def columns_to_check(
    request: TrainingRequest,
    header: Table,
    features: list[str],
    distinct_counts: Mapping[str, int],
    n_rows: int,
) -> set[str] | None:
    """The sampled columns that `choose_validation` needs without a probe, or None for all."""
    if isinstance(request.validation, TimeValidation) and request.validation.column is None:
        return None
    columns = header.select(features).columns
    return {c.name for c in columns if may_be_key(c, distinct_counts[c.name], n_rows)}


def recheck_duplicates(choice: ValidationChoice, data: TrainingSet) -> ValidationChoice:
    """Look in all rows for duplicates that a sample misses, as in two concatenated exports."""
    if choice.validation != KFoldValidation():
        return choice
    if max(duplicated_fractions(data, *holdout(data, 0.2, seed=0))) < NOTABLE_DUPLICATE_FRACTION:
        return choice
    reason = "Equal rows are held out together, because far more rows repeat than would by chance."
    return replace(choice, validation=KFoldValidation(group_duplicates=True), reason=reason)


def _drop_keys(sample: TableSample, features: list[str], keys: list[str]) -> ValidationChoice:
    if keys == features:  # If there is no other feature, the numbers 1 to n count as a quantity.
        keys = [name for name in keys if is_named_as_key(sample.columns[name])]
    if keys == features:
        remedy = f"a key, such as {keys[0]!r}, must be named in 'features'"
        raise InputError("no_features", f"no column is left to learn from; {remedy}")
    return ValidationChoice(features).without(keys, _LIKE_A_KEY)


def _warn_of_keys(choice: ValidationChoice, keys: list[str]) -> ValidationChoice:
    advice = "what a model learns from it will not hold for new rows, so leave it out of 'features'"
    warnings = [
        warn("identifier_feature", f"column {name!r} {_LIKE_A_KEY}; {advice}", name)
        for name in keys
    ]
    return replace(choice, warnings=choice.warnings + warnings)


def _without_group_categories(choice: ValidationChoice, sample: TableSample) -> ValidationChoice:
    """If groups are held out, a name that belongs to one group is always an unseen category."""
    method = choice.validation
    if not isinstance(method, GroupValidation) or method.column not in sample.columns:
        return choice
    groups = groups_of(sample.columns[method.column])
    columns = [sample.columns[name] for name in choice.features if name in sample.columns]
    names = [c for c in columns if c.spec.holds_words and identifies_groups(c, groups)]
    return replace(choice, contents={column.name: "free_text" for column in names})


def _choose_time_column(
    choice: ValidationChoice, method: TimeValidation, sample: TableSample
) -> ValidationChoice:
    """The file's order is the last resort, because a file may be in any order."""
    columns = time_columns(sample)
    if not columns:
        reason = "The request asked for time. There is no date column, so the file's order is used."
        return replace(choice, validation=method, reason=reason)
    best, *others = columns
    for other in others:
        if (
            other.spec.type == best.spec.type
            and not best.is_sorted
            and orders_disagree(best, other)
        ):
            raise InputError(
                "invalid_validation",
                f"both {best.name!r} and {other.name!r} could order the rows in time, and they "
                "disagree; name one in 'validation.column'",
            )
    method = method.model_copy(
        update={"column": best.name, "allow_missing": sample.may_have_missing(best)}
    )
    reason = f"The request asked for time, and column {best.name!r} orders the rows."
    return replace(choice, validation=method, reason=reason)


@dataclass(frozen=True)
class _Proposal:
    """A way in which rows may be related, with the validation method that would respect it."""

    validation: ValidationMethod
    folds: ProbeFolds
    min_ratio: float
    """The factor by which these folds must raise the error for the method to be chosen."""
    identifiers: list[str] = field(default_factory=list)
    """The features that do nothing but identify the groups."""


def _choose_by_leakage(
    choice: ValidationChoice, sample: TableSample, probe: Probe, kept: set[str]
) -> ValidationChoice:
    """The features in `kept` were asked for, and are never dropped."""
    features = choice.features
    likely, possible = _propose(sample, features)
    leakiest = _leakiest(likely, features, probe) or _leakiest(possible, features, probe)
    if leakiest is None:
        reason = (
            "No leakage through repeated entities, equal rows or time was found, so rows are held "
            "out at random."
        )
        return replace(choice, reason=reason)
    proposal, increase = leakiest
    choice = replace(choice, validation=proposal.validation, reason=_reason(proposal, increase))
    if not isinstance(proposal.validation, GroupValidation):
        return choice
    name = proposal.validation.column
    # The words of a name say something about unseen groups too, and are scored out of group.
    kept = kept | {each for each in features if sample.columns[each].spec.holds_words}
    identifiers = [each for each in proposal.identifiers if each not in kept]
    rest = [feature for feature in features if feature not in identifiers]
    # An integer group column is an identifier too, unless it helps to predict unseen groups.
    may_be_identifier = name in rest and name not in kept and sample.columns[name].holds_integers
    if may_be_identifier and not probe.importance(name, proposal.folds, rest).is_significant:
        identifiers = [name, *identifiers]
    if len(identifiers) == len(features):
        return choice
    return choice.without(identifiers, "identifies the groups that are held out")


def _propose(sample: TableSample, features: list[str]) -> tuple[list[_Proposal], list[_Proposal]]:
    """The likely proposals, and those to test only if none of the likely ones shows leakage."""
    times = time_columns(sample)
    entities = entity_columns(sample, times)
    # If rows are appended as events happen, their serial numbers give the time order.
    keys = [c for c in sample.columns.values() if c.holds_integers and c not in times and is_key(c)]
    events = [column for column in keys if is_named_as_event(column)]
    counters = [column for column in keys if column.is_sorted and column not in events]
    by_entity = partial(_by_entity, sample, features)
    likely = [
        *(by_entity(column, _MIN_RATIO) for column in entities.likely if is_nominal(column)),
        # If whole rows are repeated, every column looks like panel data, so duplicates come first.
        *_by_duplicates(sample, features),
        *(by_entity(c, _MIN_RATIO_IF_DOUBTFUL) for c in entities.likely if not is_nominal(c)),
        *_by_time(sample, features, (times or events)[:_MAX_TIME_COLUMNS], _MIN_RATIO),
    ]
    possible = [
        *(by_entity(column, _MIN_RATIO_IF_DOUBTFUL) for column in entities.possible),
        *_by_time(sample, features, counters[:1], _MIN_RATIO_IF_DOUBTFUL),
    ]
    return likely, possible


def _by_entity(
    sample: TableSample, features: list[str], column: SampledColumn, min_ratio: float
) -> _Proposal:
    groups = groups_of(column)
    nominal = [sample.columns[name] for name in features if is_nominal(sample.columns[name])]
    # Free text is unique to its row, and so to its group. The probe learns from it instead.
    labels = [other for other in nominal if other.spec.content != "free_text"]
    identifiers = [other.name for other in labels if identifies_groups(other, groups)]
    folds = ProbeFolds.by_group(sample, groups)
    return _Proposal(GroupValidation(column=column.name), folds, min_ratio, identifiers)


def _by_duplicates(sample: TableSample, features: list[str]) -> Iterator[_Proposal]:
    values = np.column_stack([sample.columns[name].values for name in features])
    matrix = FeatureMatrix(values, np.zeros(len(features), np.int64))
    data = TrainingSet(matrix, sample.targets, np.ones(sample.n_rows), sample.n_classes)
    if any(duplicated_fractions(data, *holdout(data, 1 / 3, seed=0))):
        folds = ProbeFolds.by_group(sample, group_duplicates(matrix))
        yield _Proposal(KFoldValidation(group_duplicates=True), folds, _MIN_RATIO)


def _by_time(
    sample: TableSample, features: list[str], columns: list[SampledColumn], min_ratio: float
) -> Iterator[_Proposal]:
    for column in columns:
        if not is_sorted_like_target(column, sample, is_feature=column.name in features):
            allow_missing = sample.may_have_missing(column)
            method = TimeValidation(column=column.name, allow_missing=allow_missing)
            folds = ProbeFolds.by_time(sample, rank_in_time(column.cells))
            yield _Proposal(method, folds, min_ratio)


def _leakiest(
    proposals: list[_Proposal], features: list[str], probe: Probe
) -> tuple[_Proposal, ErrorRatio] | None:
    """The proposal whose folds raise the error most, if any raises it significantly."""
    best, ratio_to_beat = None, 0.0
    for proposal in probe.context.until_deadline(proposals, _TESTS_SKIPPED):
        if not proposal.folds.have_training_rows:
            continue
        others = [name for name in features if name not in proposal.identifiers]
        increase = probe.leakage(proposal.folds, others, sees_groups=bool(proposal.identifiers))
        if increase.is_significant and increase.ratio >= max(proposal.min_ratio, ratio_to_beat):
            best, ratio_to_beat = (proposal, increase), _MIN_IMPROVEMENT * increase.ratio
    return best


def _reason(proposal: _Proposal, increase: ErrorRatio) -> str:
    validation = proposal.validation
    evidence = f"a small model's error was {increase.ratio:.1f} times that in random folds"
    if isinstance(validation, GroupValidation):
        return (
            f"Rows with the same {validation.column!r} are held out together, because on new "
            f"values of it {evidence}; if you will score the same ones again, set "
            "'validation.method' to 'kfold'."
        )
    if isinstance(validation, TimeValidation):
        return (
            f"Later rows by {validation.column!r} are held out, because on other periods "
            f"{evidence}; if you will score rows of the same periods, set 'validation.method' to "
            "'kfold'."
        )
    return f"Equal rows are held out together, because without their duplicates {evidence}."
