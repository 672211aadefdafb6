"""The ways in which a table's rows may be related, each with the folds that would respect it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from woodlot.base.data import FeatureMatrix, TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import (
    WarningItem,
    warn,
)
from woodlot.evaluation.splits import holdout
from woodlot.training.diagnostics import loadable_rows
from woodlot.training.duplicates import NOTABLE_COPIES, copied_fractions, group_duplicates
from woodlot.training.leakage.columns import (
    disagree,
    entity_columns,
    follows_the_target,
    groups_of,
    identifies_groups,
    is_code,
    is_key,
    is_named_as_event,
    is_named_as_key,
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

_MOST_TIME_COLUMNS = 2
_SMALL_RATIO = 1.1
_LARGE_RATIO = 1.4
"""For a column that may well be neither an entity nor a time, such as a price."""


@dataclass(frozen=True)
class Proposal:
    validation: ValidationMethod
    folds: ProbeFolds
    least_ratio: float
    """By how much its folds must raise the error."""
    identifiers: list[str] = field(default_factory=list)
    """The features that only tell its groups apart."""


def propose(sample: TableSample, features: list[str]) -> tuple[list[Proposal], list[Proposal]]:
    """The likely ways, and those to try if none of these matters."""
    dated = time_columns(sample)
    keyed, repeated = entity_columns(sample, dated)
    # Where rows are appended as they happen, their numbers tell the time.
    numbers = [each for each in sample.columns.values() if each.holds_whole_numbers]
    numbers = [each for each in numbers if each not in dated and is_key(each)]
    events = [each for each in numbers if is_named_as_event(each)]
    counters = [each for each in numbers if each.is_sorted and each not in events]
    likely = [
        *(_by_entity(each, sample, features, _SMALL_RATIO) for each in keyed if is_code(each)),
        # Where whole rows are repeated, every column looks like a panel's, so these come first.
        *_by_duplicates(sample, features),
        *(_by_entity(each, sample, features, _LARGE_RATIO) for each in keyed if not is_code(each)),
        *_by_time((dated or events)[:_MOST_TIME_COLUMNS], sample, features, _SMALL_RATIO),
    ]
    possible = [
        *(_by_entity(each, sample, features, _LARGE_RATIO) for each in repeated),
        *_by_time(counters[:1], sample, features, _LARGE_RATIO),
    ]
    return likely, possible


def _by_entity(
    column: SampledColumn, sample: TableSample, features: list[str], least_ratio: float
) -> Proposal:
    groups = groups_of(column)
    codes = [sample.columns[name] for name in features if is_code(sample.columns[name])]
    identifiers = [each.name for each in codes if identifies_groups(each, groups)]
    folds = ProbeFolds.by_group(sample, groups)
    return Proposal(GroupValidation(column=column.name), folds, least_ratio, identifiers)


def _by_duplicates(sample: TableSample, features: list[str]) -> Iterator[Proposal]:
    values = np.column_stack([sample.columns[name].values for name in features])
    matrix = FeatureMatrix(values, np.zeros(len(features), np.int64))
    data = TrainingSet(matrix, sample.targets, np.ones(sample.n_rows), sample.n_classes)
    if any(copied_fractions(data, *holdout(data, 1 / 3, seed=0))):
        folds = ProbeFolds.by_group(sample, group_duplicates(matrix))
        yield Proposal(KFoldValidation(group_duplicates=True), folds, _SMALL_RATIO)


def _by_time(
    columns: list[SampledColumn], sample: TableSample, features: list[str], least_ratio: float
) -> Iterator[Proposal]:
    for column in columns:
        if not follows_the_target(column, sample, is_feature=column.name in features):
            validation = TimeValidation(
                column=column.name, allow_missing=sample.may_have_missing(column)
            )
            yield Proposal(
                validation, ProbeFolds.by_time(sample, rank_in_time(column.cells)), least_ratio
            )


# MERGED from woodlot.training.structure.search:
# Chooses the validation and the features that suit a table's structure.


_FEWEST_ROWS = 30
_CLEARLY_MORE = 1.2
_LIKE_A_KEY = "differs in nearly every row, like a key"
_FEWER_PROBES = "not every way in which rows may be related was tested, so check the validation"


@dataclass(frozen=True)
class Structure:
    features: list[str]
    warnings: list[WarningItem] = field(default_factory=list)
    validation: ValidationMethod = field(default_factory=KFoldValidation)
    """For `auto`, its folds are still to be counted."""
    reason: str = "There are too few rows to show how they are related."

    def without(self, names: list[str], why: str) -> "Structure":
        remedy = "so it is left out of training; name it in 'features' to use it"
        warnings = [warn("identifier", f"column {name!r} {why}, {remedy}", name) for name in names]
        features = [name for name in self.features if name not in names]
        return replace(self, features=features, warnings=self.warnings + warnings)


def find_structure(
    request: TrainingRequest, sample: TableSample, features: list[str], probe: Probe | None
) -> Structure:
    """Without a probe nothing is fitted, and `auto` comes out as random folds."""
    asked, may_drop = request.validation, request.features is None
    structure = _without_keys(sample, features) if may_drop else _with_keys(sample, features)
    if isinstance(asked, TimeValidation) and asked.column is None:
        return _by_dates(structure, asked, sample)
    if not isinstance(asked, AutoValidation):
        return replace(structure, validation=asked, reason="The request asked for this method.")
    if probe is None or sample.n_rows < _FEWEST_ROWS or not np.ptp(sample.targets):
        return structure
    return _by_evidence(structure, sample, probe, may_drop=may_drop)


def with_distant_copies(structure: Structure, data: TrainingSet) -> Structure:
    """A sample of a large table misses copies that stand far apart, as in two joined exports."""
    if structure.validation != KFoldValidation():
        return structure
    data = loadable_rows(data)
    fraction = max(copied_fractions(data, *holdout(data, 0.2, seed=0)))
    if fraction < NOTABLE_COPIES:
        return structure
    reason = "Equal rows are held out together, because far more rows repeat than would by chance."
    return replace(structure, validation=KFoldValidation(group_duplicates=True), reason=reason)


def _without_keys(sample: TableSample, features: list[str]) -> Structure:
    found = [name for name in features if is_key(sample.columns[name])]
    if found == features:  # With nothing else to learn from, the numbers 1 to n are a quantity.
        found = [name for name in found if is_named_as_key(sample.columns[name])]
    if found == features:
        remedy = f"a key, such as {found[0]!r}, must be named in 'features'"
        raise InputError("no_features", f"no column is left to learn from; {remedy}")
    return Structure(features).without(found, _LIKE_A_KEY)


def _with_keys(sample: TableSample, features: list[str]) -> Structure:
    advice = "what a model learns from it will not hold for new rows, so leave it out of 'features'"
    warnings = [
        warn("identifier_feature", f"column {name!r} {_LIKE_A_KEY}; {advice}", name)
        for name in features
        if is_key(sample.columns[name])
    ]
    return Structure(features, warnings)


def _by_dates(structure: Structure, asked: TimeValidation, sample: TableSample) -> Structure:
    """A file may be in any order, so its own order is the last resort."""
    found = time_columns(sample)
    if not found:
        reason = "The request asked for time, and with no date column the file's order tells it."
        return replace(structure, validation=asked, reason=reason)
    best, *others = found
    rivals = [each for each in others if each.rules.type == best.rules.type and not best.is_sorted]
    if rival := next((each for each in rivals if disagree(best, each)), None):
        raise InputError(
            "invalid_validation",
            f"both {best.name!r} and {rival.name!r} could order the rows in time, and they "
            "disagree; name one in 'validation.column'",
        )
    validation = asked.model_copy(
        update={"column": best.name, "allow_missing": sample.may_have_missing(best)}
    )
    reason = f"The request asked for time, and column {best.name!r} tells it."
    return replace(structure, validation=validation, reason=reason)


def _by_evidence(
    structure: Structure, sample: TableSample, probe: Probe, *, may_drop: bool
) -> Structure:
    features = structure.features
    likely, possible = propose(sample, features)
    found = _leakiest(likely, features, probe) or _leakiest(possible, features, probe)
    if found is None:
        reason = (
            "No repeated entities, equal rows or dependence in time were found to flatter the "
            "model, so rows are held out at random."
        )
        return replace(structure, reason=reason)
    chosen, increase = found
    structure = replace(structure, validation=chosen.validation, reason=_reason(chosen, increase))
    if not (may_drop and isinstance(chosen.validation, GroupValidation)):
        return structure
    name, identifiers = chosen.validation.column, chosen.identifiers
    rest = [each for each in features if each not in identifiers]
    # Whole numbers are codes too, unless they say something about groups that were never seen.
    may_be_code = name in rest and sample.columns[name].holds_whole_numbers
    if may_be_code and not probe.importance(name, chosen.folds, rest).is_significant:
        identifiers = [name, *identifiers]
    if len(identifiers) == len(features):
        return structure
    return structure.without(identifiers, "identifies the groups that are held out")


def _leakiest(
    proposals: list[Proposal], features: list[str], probe: Probe
) -> tuple[Proposal, ErrorRatio] | None:
    """The one whose folds raise the error most. A later one must clearly beat an earlier one."""
    found, to_beat = None, 0.0
    for proposal in probe.context.until_deadline(proposals, _FEWER_PROBES):
        if not proposal.folds.leave_rows_to_train_on:
            continue
        others = [name for name in features if name not in proposal.identifiers]
        increase = probe.leakage(proposal.folds, others, sees_groups=bool(proposal.identifiers))
        if increase.is_significant and increase.ratio >= max(proposal.least_ratio, to_beat):
            found, to_beat = (proposal, increase), _CLEARLY_MORE * increase.ratio
    return found


def _reason(chosen: Proposal, increase: ErrorRatio) -> str:
    validation = chosen.validation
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
            f"{evidence}."
        )
    return f"Equal rows are held out together, because without their copies {evidence}."
