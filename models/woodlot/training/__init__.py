"""From a request and a table to a model and its held-out scores.

`plan.plan_training` makes every check and choice, and `run.train` carries the plan out: it calls
`fitting.fit_on` for each fold, and gathers the `fold_results`. The other kinds of job are
`evaluate`, `scoring` and `resample`, each with a plan of its own.
"""

from woodlot.training.catalogue import Catalogue, describe_catalogue
from woodlot.training.checks import check_request
from woodlot.training.plan import TrainingPlan, plan_training
from woodlot.training.request import TrainingRequest
from woodlot.training.rows import EvaluationTable
from woodlot.training.run import TrainingResult, train
from woodlot.training.warmup import warm_up, warm_up_prediction

__all__ = [
    "Catalogue",
    "EvaluationTable",
    "TrainingPlan",
    "TrainingRequest",
    "TrainingResult",
    "check_request",
    "describe_catalogue",
    "plan_training",
    "train",
    "warm_up",
    "warm_up_prediction",
]
