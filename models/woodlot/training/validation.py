"""The validation methods. Each is a part of a request, and its docstring appears in the API.

A method's `check_data` rejects rows that it cannot split, and its `split` yields the folds.
`leakage/` chooses the method for `auto`, and `with_automatic_size` its number of folds.
"""

import contextlib
from collections.abc import Iterator
from operator import not_
from typing import Annotated, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from woodlot.base.arrays import Integers
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.warnings import WarningItem, warn
from woodlot.evaluation.splits import Split, describe_class, holdout, kfold, periods, usable

_SMALL_TABLE = 2_000
_LARGE_TABLE = 20_000
_HUGE_TABLE = 200_000
_COMMON_CLASS = 500
"""With this many rows in each class, one holdout of a large table is precise enough."""
_MAX_TIME_FOLDS = 4
_MIN_LATEST_ROWS = 50
_MAX_HELD_OUT_ROWS = 1_000_000

FoldCount = Annotated[int, Field(ge=2, le=1000)]
TestSize = Annotated[float, Field(gt=0, lt=1)]
GroupDuplicates = Annotated[
    bool,
    Field(description="Whether rows with equal features are held out together.", exclude_if=not_),
]


class RequestPart(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Fold(NamedTuple):
    repeat: int
    number: int
    stage: str
    """The text for the job's progress, such as "fold 2 of 5"."""
    training_rows: Integers
    held_out_rows: Integers


class HoldoutValidation(RequestPart):
    """Fit once, and score a stratified fraction of the rows that was held out."""

    method: Literal["holdout"] = "holdout"
    test_size: TestSize = Field(0.2, description="The fraction of rows to hold out.")
    group_duplicates: GroupDuplicates = False

    def check_data(self, data: TrainingSet) -> list[WarningItem]:
        return _check_sizes(data, 2, "a holdout", "add rows")

    def split(self, data: TrainingSet, seed: int) -> Iterator[Fold]:
        return _numbered([holdout(data, self.test_size, seed)])


class KFoldValidation(RequestPart):
    """Stratified k-fold: score each row with a model that was fitted on the other folds."""

    method: Literal["kfold"] = "kfold"
    folds: FoldCount = Field(5, description="The number of folds.")
    repeats: int = Field(1, ge=1, le=100, description="The number of runs, each shuffled anew.")
    group_duplicates: GroupDuplicates = False

    def check_data(self, data: TrainingSet) -> list[WarningItem]:
        remedy = "add rows or lower 'validation.folds'" if self.folds > 2 else "add rows"
        return _check_sizes(data, self.folds, f"{self.folds}-fold validation", remedy)

    def split(self, data: TrainingSet, seed: int) -> Iterator[Fold]:
        for repeat in range(self.repeats):
            prefix = f"repeat {repeat + 1} of {self.repeats}, " if self.repeats > 1 else ""
            # A request's seed has 32 bits, so no repeat has the shuffle of another seed.
            yield from _numbered(kfold(data, self.folds, seed + (repeat << 32)), repeat, prefix)


class _GroupOrTimeValidation(RequestPart):
    """Folds or one holdout, which respect the `groups` or `times` of the `TrainingSet`."""

    folds: FoldCount | None = Field(None, description="The number of folds.")
    test_size: TestSize | None = Field(None, description="The fraction of rows to hold out, once.")

    @model_validator(mode="after")
    def _check_one_size(self) -> Self:
        if self.folds and self.test_size:
            raise ValueError("give 'folds' or 'test_size', not both")
        return self

    def split(self, data: TrainingSet, seed: int) -> Iterator[Fold]:
        if self.folds:
            return _numbered(kfold(data, self.folds, seed))
        assert self.test_size is not None
        return _numbered([holdout(data, self.test_size, seed)])


class GroupValidation(_GroupOrTimeValidation):
    """Hold out whole groups, such as all of a patient's rows. By default in 5 folds."""

    method: Literal["group"] = "group"
    column: str = Field(
        description="The column that names each row's group. It is not a feature, unless "
        "`features` names it."
    )

    def check_data(self, data: TrainingSet) -> list[WarningItem]:
        if (found := _count_groups(data)) < (needed := self.folds or 2):
            remedy = "lower 'validation.folds'" if found > 1 else "name another column"
            message = f"column {self.column!r} has {found} of the {needed} groups needed; {remedy}"
            raise InputError("too_few_groups", message)
        return _check_sizes(data, 2, "validation by group", "name a finer column", unit="group")


class TimeValidation(_GroupOrTimeValidation):
    """Hold out later rows: by default the last fifth, or with `folds` one period after another."""

    method: Literal["time"] = "time"
    column: str | None = Field(
        None,
        description="Dates, periods or numbers. By default the table's date column, or without "
        "one the file's order.",
    )
    allow_missing: bool = Field(
        False,
        description="Whether rows without a time are used for training instead of rejected.",
        exclude_if=not_,
    )

    def check_data(self, data: TrainingSet) -> list[WarningItem]:
        needed = self.folds or 1
        if sum(len(held_out) > 0 for _, held_out in periods(data, needed)) < needed:
            raise InputError(
                "too_few_periods",
                f"the rows cannot be split into {needed + 1} periods, as too many share a time; "
                "name a finer column, or ask for fewer 'validation.folds'",
            )
        first = holdout(data, self.test_size, 0) if self.test_size else next(periods(data, needed))
        earliest = data.targets[first[0]]
        if data.n_classes and (earliest == earliest[0]).all():
            raise InputError(
                "class_too_small",
                f"the earliest {len(earliest)} rows, which train the first model, are all of "
                f"class {data.classes[earliest[0]]!r}; if the file is sorted by its target, name "
                "the time in 'validation.column', and otherwise hold out fewer rows",
            )
        return []


class OutOfBagValidation(RequestPart):
    """Fit a forest or bagging once, and score each row with the members that did not draw it."""

    method: Literal["oob"] = "oob"

    def check_data(self, data: TrainingSet) -> list[WarningItem]:
        return _check_sizes(data, 2, "out-of-bag validation", "add rows")


class DatasetValidation(RequestPart):
    """Fit on all rows, and score those of another dataset."""

    method: Literal["dataset"] = "dataset"
    dataset_id: str = Field(description="The id of a stored, labelled dataset.")

    def check_data(self, data: TrainingSet) -> list[WarningItem]:
        return []


SplitValidation: TypeAlias = HoldoutValidation | KFoldValidation | GroupValidation | TimeValidation
ValidationMethod: TypeAlias = SplitValidation | OutOfBagValidation | DatasetValidation


class AutoValidation(RequestPart):
    """Hold out whole entities, equal rows or later rows, if random folds would leak.

    It uses folds for a small table or a rare class, and one holdout where that is precise enough.
    """

    method: Literal["auto"] = "auto"


Validation: TypeAlias = Annotated[AutoValidation | ValidationMethod, Field(discriminator="method")]


def with_automatic_size(
    method: ValidationMethod, data: TrainingSet, refit: bool | None
) -> ValidationMethod:
    """Give the method that `auto` chose either a number of folds or a holdout size."""
    test_size = min(HoldoutValidation().test_size, _MAX_HELD_OUT_ROWS / data.n_rows)
    holds_out_once = refit is False or _one_holdout_is_enough(data)
    if isinstance(method, KFoldValidation):
        if holds_out_once:
            return HoldoutValidation(test_size=test_size, group_duplicates=method.group_duplicates)
        sizes = np.sort(_stratum_sizes(data))
        return method.model_copy(update={"folds": int(np.clip(sizes[-2:].min(), 2, method.folds))})
    if isinstance(method, TimeValidation) and not (holds_out_once or _latest_rows_are_enough(data)):
        for folds in range(min(_MAX_TIME_FOLDS, _count_groups(data) - 1), 1, -1):
            with contextlib.suppress(InputError):  # The first period may lack a class.
                (in_folds := method.model_copy(update={"folds": folds})).check_data(data)
                return in_folds
    if holds_out_once:
        return method.model_copy(update={"test_size": test_size})
    return with_default_size(method, data, refit)


def with_default_size(
    method: ValidationMethod, data: TrainingSet, refit: bool | None
) -> ValidationMethod:
    """Give a group or time method its default size, unless the request set one."""
    if not isinstance(method, _GroupOrTimeValidation) or method.folds or method.test_size:
        return method
    if isinstance(method, TimeValidation) or refit is False:
        return method.model_copy(update={"test_size": HoldoutValidation().test_size})
    return method.model_copy(
        update={"folds": min(max(_count_groups(data), 2), KFoldValidation().folds)}
    )


def keeps_duplicates_together(validation: ValidationMethod) -> bool:
    """Whether the method keeps rows with equal features in one fold."""
    return getattr(validation, "group_duplicates", False)


def count_folds(validation: AutoValidation | ValidationMethod) -> int:
    return (getattr(validation, "folds", None) or 1) * getattr(validation, "repeats", 1)


def inner_folds(data: TrainingSet, seed: int) -> list[Fold]:
    """Folds within training rows, on which to compare, calibrate and choose a threshold."""
    if _one_holdout_is_enough(data):
        splits = [holdout(data, 0.25, seed)]
    else:
        splits = kfold(data, 5 if data.n_rows < _SMALL_TABLE else 3, seed)
    return list(_numbered(usable(splits, data)))


def _numbered(splits: list[Split], repeat: int = 0, prefix: str = "") -> Iterator[Fold]:
    for number, split in enumerate(splits):
        stage = f"{prefix}fold {number + 1} of {len(splits)}" if len(splits) > 1 else "fitting"
        yield Fold(repeat, number, stage, *split)


def _one_holdout_is_enough(data: TrainingSet) -> bool:
    is_common = _stratum_sizes(data).min() >= _COMMON_CLASS
    return data.n_rows >= (_LARGE_TABLE if is_common else _HUGE_TABLE)


def _latest_rows_are_enough(data: TrainingSet) -> bool:
    """The latest rows are most like new ones, so earlier periods are only a fallback."""
    latest = data.targets[holdout(data, HoldoutValidation().test_size, seed=0)[1]]
    if not data.n_classes:
        return len(latest) >= _MIN_LATEST_ROWS
    return bool(np.sort(np.bincount(latest, minlength=2))[-2] >= _MIN_LATEST_ROWS)


def _count_groups(data: TrainingSet) -> int:
    assert data.split_groups is not None
    return len(np.unique(data.split_groups))


def _stratum_sizes(data: TrainingSet) -> Integers:
    return data.class_sizes() if data.n_classes else np.array([data.n_rows])


def _groups_per_class(data: TrainingSet) -> Integers:
    assert data.groups is not None
    pairs = np.unique(data.groups.astype(np.int64) * data.n_classes + data.targets)
    return np.bincount(pairs % data.n_classes, minlength=data.n_classes)


def _check_sizes(
    data: TrainingSet, needed: int, method: str, remedy: str, unit: Literal["row", "group"] = "row"
) -> list[WarningItem]:
    """Two classes must be large enough to appear in every fold. Further ones may be rare."""
    if data.n_classes == 0:
        if data.n_rows < needed:
            message = f"{method} needs {needed} rows with a target, not {data.n_rows}; {remedy}"
            raise InputError("too_few_rows", message)
        return []
    sizes = data.class_sizes() if unit == "row" else _groups_per_class(data)
    rare = np.flatnonzero(sizes < needed)
    if len(rare) == 0:
        return []
    listed = ", ".join(describe_class(data.classes[i], sizes[i], unit) for i in rare[:5])
    listed += f", and {len(rare) - 5} more classes are as rare" if len(rare) > 5 else ""
    if data.n_classes - len(rare) < 2:
        message = f"{listed}, but {method} needs at least {needed} of each class; {remedy}"
        raise InputError("class_too_small", message)
    message = f"{listed}: too few for {method} to measure, so do not rely on those metrics"
    return [warn("rare_class", message)]
