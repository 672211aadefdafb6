"""Voting: a weighted average of different learners' outputs, or of their predicted classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.errors import InputError
from woodlot.base.onnx_graph import Tensor
from woodlot.learners.base import Classifier, Regressor
from woodlot.learners.meta_estimators import HeterogeneousEnsemble
from woodlot.objectives.links import LINKS
from woodlot.parameters import NonNegative, about
from woodlot.predictor import AdditiveTerm, ChildPredictor, Predictor, normalised, require


@dataclass(frozen=True, eq=False)
class Vote(Predictor, kind="vote"):
    """The weighted mean of the members' outputs. Bagging also produces one.

    In a hard vote, each member's output is first made one-hot at its most probable class.
    """

    members: tuple[Predictor, ...]
    weights: Floats
    is_hard: bool

    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        # Outputs and weights are summed in the same order, so a unanimous vote is exactly 1.
        sums, total = np.zeros(()), 0.0
        for member, weight in zip(self.members, self.weights, strict=True):
            outputs = member.predict(values, n_threads)
            if self.is_hard:
                outputs = np.eye(outputs.shape[1])[outputs.argmax(axis=1)]
            sums, total = sums + weight * outputs, total + weight
        return sums / total

    def importances(self, n_features: int) -> Floats:
        importances = np.array([member.importances(n_features) for member in self.members])
        return normalised(self.weights @ importances)

    def check(self, category_counts: Integers, n_outputs: int) -> None:
        weights = self.weights
        require(
            weights.dtype == np.float64
            and weights.shape == (len(self.members),)
            and len(weights)
            and 0 <= weights.min() <= weights.max() <= 1
            and weights.any(),
            "a vote's weights do not match its members",
        )
        for member in self.members:
            member.check(category_counts, n_outputs)

    def children(self, n_features: int, classes: Sequence[object]) -> list[ChildPredictor]:
        numbered = enumerate(self.members, 1)
        return [ChildPredictor(member, name=f"member {number}") for number, member in numbered]

    def additive_terms(self, features: Integers, weight: float) -> list[AdditiveTerm]:
        if self.is_hard:
            return []
        member_weights = (weight * self.weights / self.weights.sum()).tolist()
        by_member = [
            member.additive_terms(features, member_weight)
            for member, member_weight in zip(self.members, member_weights, strict=True)
        ]
        terms = [term for member_terms in by_member for term in member_terms]
        # An average of probabilities is not additive in the members' log odds.
        scales = {LINKS[term.predictor.link].scale for term in terms}
        is_additive = len(terms) == 1 or scales == {"value"}
        return terms if all(by_member) and is_additive else []

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        votes = [member.to_onnx(features, category_counts, n_outputs) for member in self.members]
        if self.is_hard:
            votes = [vote.argmax().look_up(np.eye(n_outputs)) for vote in votes]
        weighted = [vote * weight for vote, weight in zip(votes, self.weights, strict=True)]
        total: Tensor = sum(weighted[1:], start=weighted[0])
        return total / float(self.weights.cumsum()[-1])


class _Voting(HeterogeneousEnsemble):
    """What the voting classifier and regressor share."""

    weights: Annotated[
        list[NonNegative] | None, about("Each member's weight in the vote; null is equal.")
    ] = None

    def _check_parameters(self) -> None:
        super()._check_parameters()
        n_listed = len(self._named_estimators() or self._members())
        if self.weights is not None and len(self.weights) != n_listed:
            message = (
                f"weights has {len(self.weights)} entries, but there are {n_listed} estimators"
            )
            raise InputError("invalid_parameter", message)
        if not self._member_weights():
            raise InputError("invalid_parameter", "weights leaves no member with any weight")

    def _member_weights(self) -> dict[int, float]:
        """The weights that are not zero, keyed by the member's position in `estimators`."""
        if self.weights is None:
            return dict.fromkeys(self._members(), 1.0)
        return {index: self.weights[index] for index in self._members() if self.weights[index]}

    def _prior_shift(self, data: TrainingSet) -> Floats:
        members, by_position = self._members(), self._member_weights()
        shifts = [members[index]._prior_shift(data) for index in by_position]
        return normalised(np.array([*by_position.values()])) @ np.array(shifts)

    def _learn(self, data: TrainingSet, context: FitContext) -> Vote:
        by_position = self._member_weights()
        fitted = self._fit_members([*by_position], data, context)
        weights = np.array([*by_position.values()], np.float64)[: len(fitted)]
        # Scale to at most 1. A power of two is exact, so tied votes stay tied.
        weights = np.ldexp(weights, -np.frexp(weights.max())[1])
        return Vote(fitted, weights, is_hard=self._is_hard())

    def _is_hard(self) -> bool:
        return False


class VotingClassifier(Classifier, _Voting):
    """A soft or hard vote. In a hard vote, a class's probability is its fraction of the votes."""

    voting: Annotated[
        Literal["soft", "hard"], about("Average the probabilities, or count the predicted classes.")
    ] = "soft"

    def _is_hard(self) -> bool:
        return self.voting == "hard"


class VotingRegressor(Regressor, _Voting):
    """The weighted mean of different regressors' predictions."""
