"""A table with every type of column, and models fitted to it."""

from datetime import date, datetime, timedelta

import numpy as np

from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.explain.contributions import background_for
from woodlot.io import read_rows
from woodlot.model.trained import TrainedModel
from woodlot.schema import ReadOptions, Schema, Target, infer_table
from woodlot.transforms.pca import fit_rotation

COLUMNS = ["income", "plan", "member", "joined", "seen", "opens"]
TARGETS = {"binary": "churn", "multiclass": "tier", "regression": "spend"}


def _row(random):
    income, plan = random.normal(), str(random.choice(["basic", "pro", "team", "trial", ""]))
    member, days, minutes = random.random() < 0.5, *random.integers(700, size=2).tolist()
    spend = income + (plan in ("pro", "")) + member * income + days / 300 + random.normal(0, 0.5)
    return {
        "income": None if random.random() < 0.1 else income,
        "plan": plan or None,
        "member": member,
        "joined": str(date(2020, 1, 1) + timedelta(days)),
        "seen": str(datetime(2023, 5, 1) + timedelta(minutes=minutes * 97)),
        "opens": f"{random.integers(6, 12):02}:{random.integers(60):02}",
        "churn": "gone" if spend < 1 else "stayed",
        "tier": "low" if spend < 1 else "top" if spend > 2.5 else "middle",
        "spend": spend,
    }


ROWS = [_row(np.random.default_rng(seed)) for seed in range(240)]
NEW_ROWS = [*ROWS[:8], ROWS[8] | {"plan": "unheard of"}, dict.fromkeys(COLUMNS)]


def prepared(rows, target_name, columns=None):
    """The training set, schema and target inferred from JSON rows."""
    table = infer_table(read_rows(rows), ReadOptions())
    target, _ = Target.infer(table, target_name, None, None)
    schema = Schema.of_table(table, columns or [name for name in rows[0] if name != target_name])
    targets = target.encode(table).astype(np.int64 if target.classes else np.float64)
    features, classes = schema.encode(table)[0], tuple(target.classes)
    return TrainingSet(features, targets, np.ones(len(rows)), len(classes), classes), schema, target


def fitted(learner, task, *, rotates=False, rows=ROWS, columns=COLUMNS):
    """A `TrainedModel` of this learner, fitted on all rows with no validation."""
    data, schema, target = prepared(rows, TARGETS[task], columns)
    rows, wrap = fit_rotation(data, FitContext()) if rotates else (data, lambda inner: inner)
    predictor = wrap(learner._fit_encoded(rows, FitContext()))
    background = background_for(predictor, data, schema.feature_columns)
    return TrainedModel(schema, target, predictor, background=background)


def encoded(model, rows=NEW_ROWS):
    return model.schema.encode_rows(rows)[0]
