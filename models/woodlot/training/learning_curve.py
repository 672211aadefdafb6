"""How a boosted model's held-out loss falls round by round, read from its finished trees."""

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.data import TrainingSet
from woodlot.evaluation import LearningCurve
from woodlot.evaluation.intervals import or_null
from woodlot.evaluation.losses import log_losses
from woodlot.objectives.links import LINKS
from woodlot.predictor import Predictor
from woodlot.training.catalogue import ALGORITHMS
from woodlot.transforms.pca import Rotated
from woodlot.trees.ensemble import TreeEnsemble

_MOST_CURVES = 10
_MOST_POINTS = 50
_MOST_ROWS = 5000
_CELLS_AT_A_TIME = 2**20


def learning_curve(
    algorithm: str, predictor: Predictor, held_out: TrainingSet, repeat: int, fold: int
) -> LearningCurve | None:
    """None unless the model adds up rounds of trees, and past the first repeat's first folds."""
    if not ALGORITHMS[algorithm].classifier._adds_rounds or repeat or fold >= _MOST_CURVES:
        return None
    rows = _sample(held_out)
    values = rows.features.values[:]  # Loads streamed rows.
    if isinstance(predictor, Rotated):
        values, predictor = predictor.rotate(values), predictor.inner
    if not isinstance(predictor, TreeEnsemble):
        return None
    per_round = len(predictor.base) // predictor.trees.values.shape[1]
    rounds = np.unique(np.linspace(1, len(predictor.trees) // per_round, _MOST_POINTS).astype(int))
    step = max(_CELLS_AT_A_TIME // (len(predictor.trees) * len(predictor.base)), 1)
    totals = np.zeros(len(rounds))
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, rows.n_rows, step):
            block = slice(start, start + step)
            losses = _losses(predictor, values[block], rows.targets[block], rounds)
            totals += np.einsum("i,ij->j", rows.weights[block], losses)
    means = totals / rows.weights.sum()
    return LearningCurve(
        repeat=repeat,
        fold=fold,
        metric="log_loss" if rows.n_classes else "rmse",
        rounds=rounds.tolist(),
        losses=list(map(or_null, (means if rows.n_classes else np.sqrt(means)).tolist())),
    )


def _sample(data: TrainingSet) -> TrainingSet:
    if data.n_rows <= _MOST_ROWS:
        return data
    return data.take(np.random.default_rng(0).choice(data.n_rows, _MOST_ROWS, replace=False))


def _losses(model: TreeEnsemble, values: Array, targets: Array, rounds: Array) -> Floats:
    """Rows by rounds, from one walk through the trees."""
    n_rows, n_scores = len(targets), len(model.base)
    steps = model.trees.values[model.traverser.leaves(values) + model.trees.roots]
    sums = np.add.reduceat(steps.reshape(n_rows, -1, n_scores), np.append(0, rounds[:-1]), axis=1)
    raw = (model.base + sums.cumsum(axis=1)) / model.divisor
    outputs = LINKS[model.link].inverse(raw.reshape(-1, n_scores)).reshape(n_rows, len(rounds), -1)
    if model.link == "identity":
        return np.asarray((outputs[:, :, 0] - targets[:, None]) ** 2)
    return log_losses(outputs[np.arange(n_rows), :, targets])
