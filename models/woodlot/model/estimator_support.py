"""The two features of the estimators that need model files: `explain` and `init_model`.

Models are built on the learners, so a learner imports this module only when it is called. That is
the core's one import that goes up the layers.
"""

import os
from typing import Any

from scipy.sparse import issparse

from woodlot.base.errors import InputError
from woodlot.base.warnings import emit_warnings, warn
from woodlot.estimator import array_as_table, is_frame
from woodlot.learners.base import Learner
from woodlot.learners.boosting.init_model import InitModel
from woodlot.model.explanations import Explanations
from woodlot.model.library import Model
from woodlot.model.saving import as_trained, load
from woodlot.transforms.calibration import split_calibration

__all__ = ["Explanations", "as_init_model", "explain_learner"]


def explain_learner(learner: Learner, X: Any, background: Any) -> Explanations:
    """`Learner.explain`, which takes whatever that learner's `predict` does."""

    def readable(rows: Any) -> Any:
        if learner._schema is not None and is_frame(rows):
            return rows
        if learner._schema is not None and learner._parses_arrays:
            return array_as_table(learner._schema, rows)
        values = learner._feature_values(rows)
        return values.toarray() if issparse(values) else values

    model = Model(as_trained(learner))
    return model.explain(
        readable(X), background=None if background is None else readable(background)
    )


def as_init_model(model: Any) -> InitModel:
    """The `init_model` of a fit: a fitted estimator, a `Model` or the path of a model file."""
    if isinstance(model, str | os.PathLike):
        model = load(model)
    if not isinstance(model, Model | Learner):
        raise InputError(
            "invalid_parameter",
            f"init_model must be a fitted Woodlot estimator, a Model or a path, not a "
            f"{type(model).__name__}; write another library's booster with its save_model first",
        )
    trained = as_trained(model)
    predictor, calibrator = split_calibration(trained.predictor)
    init = InitModel.of(trained.schema, trained.target, predictor, trained.objective)
    if calibrator is not None or trained.threshold not in (None, 0.5):
        message = (
            "init_model's threshold and calibration were chosen for its own scores, so the new "
            "model has neither; `save` takes a threshold"
        )
        emit_warnings([warn("parameter_unused", message)])
    return init
