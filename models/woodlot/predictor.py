"""`Predictor`: the fitted function that a learner produces, and the only thing that is stored.

Archives, explanations, tree views and ONNX export use a predictor only through the methods
here, so a new predictor is one class. It must supply `predict`, `importances` and `check`. The
other methods have defaults:

    children        none, so any trees inside it are not listed or drawn
    additive_terms  none, so its explanations are estimated by sampling
    to_onnx         export is refused
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from woodlot.base.arrays import Array, Floats, Integers
from woodlot.base.errors import InputError
from woodlot.base.onnx_graph import Tensor, not_exportable
from woodlot.base.streams import StreamedArray

BLOCK_CELLS = 2**20
"""Prediction builds temporary tables in blocks of about this many cells, to bound memory."""


class Predictor(ABC):
    """A function from a feature matrix to class probabilities or predicted values.

    A subclass is a frozen dataclass of arrays, scalars and other predictors. A model archive
    stores its fields under the `kind` in its class statement:

        @dataclass(frozen=True, eq=False)
        class Vote(Predictor, kind="vote"): ...

    Kinds and field names are part of the stored format. To rename a field, keep its old name in
    `field(metadata={"stored_as": ...})`. An abstract base has `kind=None`. A kind is registered
    when its module is imported, so `woodlot/__init__.py` must import the module for `load`.
    """

    kinds: ClassVar[dict[str, type["Predictor"]]] = {}

    def __init_subclass__(cls, *, kind: str | None) -> None:
        if kind is not None and Predictor.kinds.setdefault(kind, cls) is not cls:
            raise TypeError(f"two predictors have the kind {kind!r}")

    def __getstate__(self) -> dict[str, object]:
        """A pickle leaves out what was prepared for prediction, which may outweigh the model."""
        return {
            name: value
            for name, value in vars(self).items()
            if not isinstance(getattr(type(self), name, None), cached_property)
        }

    @abstractmethod
    def predict(self, values: Array, n_threads: int = 1) -> Floats:
        """Rows by outputs: each class's probability, or one column of predicted values."""

    @abstractmethod
    def importances(self, n_features: int) -> Floats:
        """Each feature's importance. They sum to 1, or to 0 if no feature is used."""

    @abstractmethod
    def check(self, category_counts: Integers, n_outputs: int) -> None:
        """Use `require` to reject loaded fields that contradict each other or the features."""

    def children(self, n_features: int, classes: Sequence[object]) -> list["ChildPredictor"]:
        """The predictors directly inside this one. `classes` is empty for regression."""
        return []

    def additive_terms(self, features: Integers, weight: float) -> list["AdditiveTerm"]:
        """This predictor times `weight`, as a sum of terms that have exact SHAP values.

        `features` gives the position of each of its features in the outermost predictor. The
        result is empty if there is no such sum.
        """
        return []

    def to_onnx(self, features: Tensor, category_counts: Integers, n_outputs: int) -> Tensor:
        """`predict` as ONNX operators, in the same order of arithmetic so that both round alike."""
        raise not_exportable(f"there are no operators for its {type(self).__name__}")


class DerivedFeature(NamedTuple):
    """A numeric feature that a predictor computes for its child, such as a principal component."""

    name: str
    sources: tuple[int, ...] = ()
    """The positions of the features that it is computed from. Empty for another child's output."""
    is_operator: bool = False
    """True if `name` stands between the names of its sources, as in "price / area"."""


class MissingIndicator(NamedTuple):
    """A feature with two categories, which says whether one of the parent's features is missing."""

    feature: int


class ChildPredictor(NamedTuple):
    """A predictor inside another one, and what its features are."""

    predictor: Predictor
    features: Sequence[int | DerivedFeature | MissingIndicator] | None = None
    """An integer is a position among the parent's features. None is all of those, unchanged."""
    name: str | None = None
    """Tells it from its siblings in a tree's title, such as "member 2"."""


class ShapValues(NamedTuple):
    """For each row, `baseline` plus the row's `contributions` equals its entry in `outputs`."""

    baseline: float
    contributions: Floats
    outputs: Floats


class AdditivePredictor(Predictor, kind=None):
    """A predictor that applies `link` to raw scores whose SHAP values are known exactly."""

    link: str
    shap_method: ClassVar[Literal["tree_shap", "linear"]]

    @abstractmethod
    def shap_values(
        self, values: Array, features: Integers, score_weights: Floats, n_threads: int
    ) -> tuple[ShapValues, Integers]:
        """Explain `raw_scores @ score_weights`.

        `features` identifies each column of `values`, and may have repeats after bagging drew
        features with replacement. The second result identifies each column of the contributions.
        """

    @property
    def shap_cost(self) -> int:
        """The work of explaining one row, in visits to a tree node."""
        return 0

    def additive_terms(self, features: Integers, weight: float) -> list["AdditiveTerm"]:
        return [AdditiveTerm(self, weight, features)]


class RawScorePredictor(AdditivePredictor, kind=None):
    """An additive predictor whose raw scores boosting can start from, and a blend can add up."""

    def raw_scores(self, values: Array | StreamedArray, n_threads: int = 1) -> Floats:
        """The scores before the inverse link, as rows by outputs."""
        if isinstance(values, StreamedArray):
            n_scores = self._raw_scores(np.empty((0, values.n_features)), 1).shape[1]
            return values.stacked(self.raw_scores, n_scores)
        return self._raw_scores(values, n_threads)

    @abstractmethod
    def _raw_scores(self, values: Array, n_threads: int) -> Floats:
        """`raw_scores` for rows in memory."""

    @abstractmethod
    def raw_scores_to_onnx(self, features: Tensor, category_counts: Integers) -> Tensor: ...

    @abstractmethod
    def rescaled(self, factor: float, shift: float = 0.0) -> Self:
        """A copy whose raw scores are multiplied by `factor`, and then have `shift` added."""


class AdditiveTerm(NamedTuple):
    """`weight` times the raw scores of `predictor`, applied to some of the outermost features."""

    predictor: AdditivePredictor
    weight: float
    features: Integers


def require(condition: object, problem: str) -> None:
    """Reject a loaded model as damaged unless `condition` holds."""
    if not condition:
        raise InputError("damaged_model", f"the model archive is damaged: {problem}")


def require_finite(array: Array, *shape: int) -> None:
    """Reject a loaded array unless it is float64, finite and of this shape."""
    require(
        array.dtype == np.float64 and array.shape == shape and np.isfinite(array).all(),
        "an array of coefficients is invalid",
    )


def normalised(values: Array) -> Floats:
    """Scale values to sum to 1. All zeros stay zeros."""
    total = float(values.sum())
    return np.asarray(values / (total or 1.0), np.float64)
