"""The ways of holding rows out. Each is a part of a request that knows how to make its folds."""

from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from woodlot.arrays import Integers
from woodlot.data import TrainingSet
from woodlot.errors import InputError, Notice
from woodlot.evaluation.splits import class_sizes, describe_class, holdout, kfold

_LARGE_TABLE = 20_000
_HUGE_TABLE = 200_000
_COMMON_CLASS = 500


class RequestPart(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Fold(NamedTuple):
    repeat: int
    number: int
    stage: str
    training_rows: Integers
    held_out_rows: Integers


class Holdout(RequestPart):
    """Fit once, and score a stratified share of the rows that was set aside."""

    method: Literal["holdout"] = "holdout"
    test_size: float = Field(0.2, gt=0, lt=1, description="The share of rows to hold out.")

    @property
    def n_fits(self) -> int:
        return 1

    def check_data(self, data: TrainingSet) -> list[Notice]:
        return _check_sizes(data, 2, "a holdout", "add rows")

    def split(self, data: TrainingSet, seed: int) -> Iterator[Fold]:
        yield Fold(0, 0, "fitting", *holdout(data, self.test_size, seed))


class KFold(RequestPart):
    """Score every row with a model that was fitted on the other, stratified, folds."""

    method: Literal["kfold"] = "kfold"
    folds: int = Field(5, ge=2, le=1000, description="The number of folds.")
    repeats: int = Field(1, ge=1, le=100, description="How often to shuffle and do it all again.")

    @property
    def n_fits(self) -> int:
        return self.folds * self.repeats

    def check_data(self, data: TrainingSet) -> list[Notice]:
        remedy = "add rows or lower 'validation.folds'" if self.folds > 2 else "add rows"
        return _check_sizes(data, self.folds, f"{self.folds}-fold validation", remedy)

    def split(self, data: TrainingSet, seed: int) -> Iterator[Fold]:
        for repeat in range(self.repeats):
            prefix = f"repeat {repeat + 1} of {self.repeats}, " if self.repeats > 1 else ""
            # Past the range of requests' seeds, so that no two of them share a shuffle.
            for number, split in enumerate(kfold(data, self.folds, seed + (repeat << 32))):
                yield Fold(repeat, number, f"{prefix}fold {number + 1} of {self.folds}", *split)


Method: TypeAlias = Holdout | KFold


class AutoValidation(RequestPart):
    """K-fold for a small table or a rare class; a holdout where that is precise enough."""

    method: Literal["auto"] = "auto"

    def choose(self, data: TrainingSet) -> Method:
        sizes = _stratum_sizes(data)
        if data.n_rows >= (_LARGE_TABLE if sizes.min() >= _COMMON_CLASS else _HUGE_TABLE):
            return Holdout()
        return KFold(folds=int(np.clip(np.sort(sizes)[-2:].min(), 2, KFold().folds)))


Validation: TypeAlias = Annotated[AutoValidation | Method, Field(discriminator="method")]


def _stratum_sizes(data: TrainingSet) -> Integers:
    return class_sizes(data) if data.n_classes else np.array([data.n_rows])


def _check_sizes(data: TrainingSet, needed: int, method: str, remedy: str) -> list[Notice]:
    """Two classes must be large enough to appear in every fold. Further ones may be rare."""
    if data.n_classes == 0:
        if data.n_rows < needed:
            message = f"{method} needs {needed} rows with a target, not {data.n_rows}; {remedy}"
            raise InputError("too_few_rows", message)
        return []
    sizes = class_sizes(data)
    rare = np.flatnonzero(sizes < needed)
    if len(rare) == 0:
        return []
    listed = ", ".join(describe_class(data.classes[index], sizes[index]) for index in rare[:5])
    listed += f", and {len(rare) - 5} more classes are as rare" if len(rare) > 5 else ""
    if data.n_classes - len(rare) < 2:
        message = f"{listed}, but {method} needs at least {needed} of each class; {remedy}"
        raise InputError("class_too_small", message)
    message = f"{listed}: too few for {method} to measure, so do not rely on those figures"
    return [Notice("rare_class", message)]
