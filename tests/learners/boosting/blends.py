"""Blends that hold every kind of part, which held-out rows would rarely choose together."""

import functools
import math
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from tests.explain.models import prepared
from woodlot import AutoClassifier, AutoRegressor
from woodlot.base.context import FitContext
from woodlot.learners.boosting import blend_weights, members, trials
from woodlot.model.trained import TrainedModel
from woodlot.objectives.choice import ObjectiveChoice

COLUMNS = ["price", "area", "age", "plan", "noise", "constant"]
CASES = {
    "binary": ("sold", None),
    "multiclass": ("tier", None),
    "squared": ("margin", "squared"),
    "floor": ("fee", "squared"),
    "log": ("visits", "poisson"),
    "quantile": ("margin", {"name": "quantile", "params": {"level": 0.8}}),
}
"""Each case's target and objective."""


def _row(random):
    price, area, age, noise = random.uniform(1, 4, 4).tolist()
    plan = str(random.choice(["basic", "pro", "team", ""]))
    margin = 3 * price / area + age / 2 + (plan == "pro") - 5 + random.normal(0, 0.3)
    return {
        "price": price,
        "area": area,
        "age": None if random.random() < 0.1 else age,
        "plan": plan or None,
        "noise": noise,
        "constant": 7.0,
        "sold": "yes" if margin > 0 else "no",
        "tier": "low" if margin < -1 else "top" if margin > 0.5 else "middle",
        "margin": margin,
        "fee": max(margin, 0.0),
        "visits": random.poisson(math.exp(margin / 3)) + 0.0,
    }


ROWS = [_row(np.random.default_rng(seed)) for seed in range(240)]
_ODD_CELLS = [None, 0.0, -0.0, -3.0, 5e-324, 1e-200, 1e9, 1e200, -1.7e308, 1.7e308]
ODD_ROWS = [
    *ROWS[:20],
    dict.fromkeys(COLUMNS),
    ROWS[0] | {"plan": "unheard of"},
    *(ROWS[1] | {name: cell} for name in ("price", "area", "age") for cell in _ODD_CELLS),
    *(ROWS[2] | dict.fromkeys(["price", "area", "age", "noise"], cell) for cell in _ODD_CELLS),
]


@contextmanager
def every_member():
    """Give all the members of `auto` equal weights, and few rounds."""

    def equal_weights(objective, dispersion, scores, *rows):
        return np.full(len(scores), 1 / len(scores))

    with (
        patch.object(trials, "_has_interactions", lambda earlier: True),
        patch.multiple(blend_weights, _best_weights=equal_weights, _MIN_OPTIONAL_GAIN=-math.inf),
        patch.multiple(members, MAX_ROUNDS=25, _MIN_REFIT_ROUNDS=1),
    ):
        yield


def learner_for(case, **parameters):
    if objective := CASES[case][1]:
        return AutoRegressor(objective=objective, random_state=0, **parameters)
    return AutoClassifier(random_state=0, **parameters)


@functools.cache
def data_for(case):
    """The training set, schema and target."""
    return prepared(ROWS, CASES[case][0], COLUMNS)


def fit_blend(case, data, n_threads=1, **parameters):
    with every_member():
        return learner_for(case, **parameters)._fit_encoded(data, FitContext(n_threads))


@functools.cache
def blended(case):
    data, schema, target = data_for(case)
    objective = None
    if not target.classes:
        objective = ObjectiveChoice.of(CASES[case][1]).model_dump() | {"reason": "A test chose it."}
    return TrainedModel(schema, target, fit_blend(case, data), objective=objective)
