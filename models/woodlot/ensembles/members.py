"""Learners as parameters of other learners."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import GetPydanticSchema, WithJsonSchema
from pydantic_core import core_schema
from sklearn.base import clone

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
    return copy.learn(data, replace(context, seed=seed))
