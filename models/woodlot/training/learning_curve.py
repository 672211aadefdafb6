"""A boosted model's held-out loss after each number of rounds, computed from its finished trees."""

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import TrainingSet
from woodlot.evaluation import LearningCurve
from woodlot.evaluation.intervals import or_null
from woodlot.learners.base import Learner
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.generated import append_generated
from woodlot.objectives import Objective
from woodlot.predictor import Predictor
from woodlot.transforms.pca import Rotated
from woodlot.trees.ensemble import TreeEnsemble

_MAX_CURVES = 10
_MAX_POINTS = 50
_MAX_ROWS = 5000
_CELLS_PER_CHUNK = 2**20


def learning_curve(
    learner: Learner, predictor: Predictor, held_out: TrainingSet, repeat: int, fold: int
) -> LearningCurve | None:
    """One fold's curve, in the metric of the learner's objective.

    Returns None unless the learner adds rounds of trees, and the fold is among the first few of
    the first repeat.
    """
    if not learner._adds_rounds or repeat or fold >= _MAX_CURVES:
        return None
    sample = _sample(held_out)
    rows = sample.as_rates()
    values = rows.features.values[:]  # Slicing loads streamed rows.
    if isinstance(predictor, Rotated):
        values, predictor = predictor.rotated(values), predictor.inner
    if isinstance(predictor, Blend) and predictor.boosted:
        # The rounds are added to the other parts, which are there from the start.
        values = append_generated(values, predictor.formulas)
        others, predictor = predictor.parts[1:], predictor.boosted
    elif isinstance(predictor, TreeEnsemble):
        others = []
    else:
        return None
    zeros = np.zeros((rows.n_rows, len(predictor.base)))
    offsets = sum((part.raw_scores(values) for part in others), start=zeros)
    objective, n_trees = learner._objective(held_out.as_rates()), len(predictor.trees)
    trees_per_round = len(predictor.base) // predictor.trees.values.shape[1]
    rounds = np.unique(np.linspace(1, n_trees // trees_per_round, _MAX_POINTS).astype(int))
    chunk_rows = max(_CELLS_PER_CHUNK // (n_trees * len(predictor.base)), 1)
    totals = np.zeros(len(rounds))
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, rows.n_rows, chunk_rows):
            chunk = slice(start, start + chunk_rows)
            losses = _staged_losses(
                predictor, objective, values[chunk], offsets[chunk], rows.targets[chunk], rounds
            )
            totals += np.einsum("i,ij->j", rows.weights[chunk], losses)
    # As in the report, a row's loss is that of its rate times its exposure.
    metric, means = objective.metric, totals / sample.weights.sum()
    if sample.exposures is not None and metric == "rmse":
        metric, metric_values = "deviance", means
    else:
        metric_values = objective.metric_value(means)
    return LearningCurve(
        repeat=repeat,
        fold=fold,
        metric=metric,
        rounds=rounds.tolist(),
        losses=list(map(or_null, metric_values.tolist())),
    )


def _sample(data: TrainingSet) -> TrainingSet:
    if data.n_rows <= _MAX_ROWS:
        return data
    return data.take(np.random.default_rng(0).choice(data.n_rows, _MAX_ROWS, replace=False))


def _staged_losses(
    model: TreeEnsemble,
    objective: Objective,
    values: Array,
    offsets: Floats,
    targets: Array,
    rounds: Array,
) -> Floats:
    """Each row's loss after each of `rounds`, from one traversal of the trees."""
    n_rows, n_outputs = len(targets), len(model.base)
    leaf_values = model.trees.values[model.traverser.leaves(values) + model.trees.roots]
    by_round = leaf_values.reshape(n_rows, -1, n_outputs)
    by_stage = np.add.reduceat(by_round, np.append(0, rounds[:-1]), axis=1)
    scores = (model.base + by_stage.cumsum(axis=1)) / model.divisor + offsets[:, None]
    losses = objective.metric_losses(scores.reshape(-1, n_outputs).T, targets.repeat(len(rounds)))
    return losses.reshape(n_rows, len(rounds))
