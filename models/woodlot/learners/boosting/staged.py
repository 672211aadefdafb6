"""A boosted model's raw scores and predictions after each of its rounds."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.learners.base import Classifier, Learner
from woodlot.learners.boosting.blend import Blend
from woodlot.learners.boosting.generated import append_generated
from woodlot.objectives.links import LINKS
from woodlot.runtime.threads import thread_count
from woodlot.trees.ensemble import TreeEnsemble
from woodlot.trees.format import Trees
from woodlot.trees.predict import Traverser


def rounds_of(trees: Trees, n_outputs: int, *, in_float32: bool = False) -> Iterator[Traverser]:
    """The trees of each round."""
    each, per_round = trees.unstack(), n_outputs // trees.values.shape[1]
    for start in range(0, len(each), per_round):
        yield Traverser(Trees.concatenate(each[start : start + per_round]), in_float32=in_float32)


def count_rounds(model: TreeEnsemble | Blend) -> int:
    boosted = model.boosted if isinstance(model, Blend) else model
    return len(boosted.trees) * boosted.trees.values.shape[1] // len(boosted.base) if boosted else 0


def staged_scores(model: TreeEnsemble | Blend, values: Array, n_threads: int) -> Iterator[Floats]:
    """The raw scores after each round. Every stage of a blend has its other parts in full."""
    if not count_rounds(model):
        yield model.raw_scores(values, n_threads)
        return
    others: Floats | float = 0.0
    if isinstance(model, Blend):
        assert model.boosted is not None
        dense = values if isinstance(values, np.ndarray) else values.toarray()
        values = append_generated(dense, model.formulas)
        others = sum((part.raw_scores(values, n_threads) for part in model.parts[1:]), others)
        model = model.boosted
    values = for_traversal(model.tree_inputs(values))
    sums = np.tile(model.base, (values.shape[0], 1))
    for traverser in rounds_of(model.trees, len(model.base), in_float32=model.sums_in_float32):
        traverser.add_values(values, sums, n_threads)
        yield sums / model.divisor + others


def for_traversal(values: Any) -> Any:
    """Rows in the layout that a traversal needs, so that no round has to copy them again."""
    return np.require(values, np.float64, ["C", "W"]) if isinstance(values, np.ndarray) else values


def boosted_model(learner: Learner) -> TreeEnsemble | Blend:
    assert isinstance(learner._predictor, TreeEnsemble | Blend)
    return learner._predictor


def raw_scores(learner: Learner, X: Any) -> Floats:
    """A fitted booster's scores before the link: one for each row, or for each row and class."""
    values = learner._feature_values(X)
    return squeezed(boosted_model(learner).raw_scores(values, thread_count(learner.n_jobs)))


def staged_outputs(learner: Learner, X: Any, *, raw: bool = False) -> Iterator[Floats]:
    """A fitted booster's probabilities, predicted values or raw scores after each round."""
    values = learner._feature_values(X)
    model = boosted_model(learner)
    stages = staged_scores(model, values, thread_count(learner.n_jobs))
    return map(squeezed if raw else LINKS[model.link].inverse, stages)


def squeezed(scores: Floats) -> Floats:
    return scores[:, 0] if scores.shape[1] == 1 else scores


class BoostedClassifier(Classifier):
    """A classifier whose trees add up to log odds, with scikit-learn's staged predictions."""

    def decision_function(self, X: Any) -> Floats:
        """The log odds of the second of two classes, or else a raw score for each class."""
        return raw_scores(self, X)

    def staged_decision_function(self, X: Any) -> Iterator[Floats]:
        """`decision_function` after each round."""
        return staged_outputs(self, X, raw=True)

    def staged_predict_proba(self, X: Any) -> Iterator[Floats]:
        """The probabilities after each round."""
        return staged_outputs(self, X)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """The labels after each round."""
        return (self.classes_[stage.argmax(axis=1)] for stage in staged_outputs(self, X))
