"""Learners as parameters of other learners."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema
from sklearn.base import clone, is_classifier

from woodlot.base.errors import InputError
from woodlot.context import FitContext
from woodlot.data import TrainingSet
from woodlot.learner import Learner
from woodlot.parameters import LEARNER_SCHEMA
from woodlot.predictor import Predictor

Member = Annotated[
    Learner,
    GetPydanticSchema(lambda source, handler: core_schema.is_instance_schema(Learner)),
    WithJsonSchema(LEARNER_SCHEMA),
]
"""A nested learner: an estimator in the library, `{"algorithm", "params"}` in a request."""


def fit_member(member: Learner, data: TrainingSet, context: FitContext, index: int) -> Predictor:
    """Fit a copy of an ensemble's member, so that the user's own object is left as it is.

    Its seed comes from the ensemble's and from `index`, unless it has one of its own.
    """
    seed = int(np.random.default_rng([context.seed, index]).integers(2**32))
    copy: Learner = clone(member)
    return copy._fit_encoded(data, replace(context, seed=seed))


@contextmanager
def located(path: str) -> Iterator[None]:
    """Say which nested learner a refusal is about."""
    try:
        yield
    except InputError as refusal:
        joint = "." if refusal.message.startswith(("estimator", "final_estimator")) else ": "
        raise InputError(refusal.code, f"{path}{joint}{refusal.message}") from None


def check_member(owner: Learner, member: Learner, path: str) -> None:
    """Refuse a member with wrong parameters, or one made for the other task."""
    if is_classifier(member) != is_classifier(owner):
        needed = "classifier" if is_classifier(owner) else "regressor"
        message = f"{path} must be a {needed}, not {type(member).__name__}"
        raise InputError("invalid_parameter", message)
    with located(path):
        member._check_parameters()


def refuse_column_parameters(learner: Learner, setting: str) -> None:
    """A parameter about particular columns cannot hold where `setting` replaces the columns."""
    for name, value in learner.get_params(deep=True).items():
        if name.endswith("monotone_constraints") and value is not None:
            raise InputError(
                "invalid_parameter",
                f"monotone_constraints cannot be combined with {setting}, which changes the "
                "columns that the learner sees; leave one of them out",
            )
