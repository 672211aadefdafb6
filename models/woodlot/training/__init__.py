"""From a training request and a table to a model and its held-out scores.

What to train    request.py, validation.py, catalogue.py, builders.py, candidates.py
Read             sources.py, evaluation_tables.py, rows.py
Check and plan   plan.py, using checks.py, constraints.py, leakage/ and placement.py
Fit              run.py settles the objective (objectives.py). folds.py loops over the folds, and
                 calls fitting.py for each. That compares candidates (search.py), fits the best
                 (pipeline.py) and calibrates it (decisions.py). conformal.py then calibrates a
                 regression's prediction intervals.
Report and warn  learning_curve.py, diagnostics.py, duplicates.py
Watch later rows reference.py, ranges.py
Compile kernels  warmup.py
"""

from woodlot.training.catalogue import Catalogue, describe_catalogue
from woodlot.training.checks import check_request
from woodlot.training.plan import TrainingPlan, check_training, plan_stored, plan_training
from woodlot.training.request import TrainingRequest
from woodlot.training.run import TrainingResult, train
from woodlot.training.warmup import warm_up, warm_up_prediction

__all__ = [
    "Catalogue",
    "TrainingPlan",
    "TrainingRequest",
    "TrainingResult",
    "check_request",
    "check_training",
    "describe_catalogue",
    "plan_stored",
    "plan_training",
    "train",
    "warm_up",
    "warm_up_prediction",
]
