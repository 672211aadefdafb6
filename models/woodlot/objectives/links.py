"""Link functions, which relate a model's additive raw scores to its predictions.

A predictor stores only the name of its link. Prediction, explanations and ONNX export all look
that name up in `LINKS`, so they cannot disagree. Raw scores here have the shape (rows, outputs).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit

from woodlot.base.arrays import Floats
from woodlot.base.onnx_graph import Tensor
from woodlot.runtime.threads import run_all, spans

_CHUNK_ROWS = 2**14

LINKS: dict[str, "Link"] = {}
"""Every link by name. A `Link` adds itself when it is created."""


@dataclass(frozen=True)
class Link:
    name: str
    """Stored in model archives."""
    forward: Callable[[Floats], Floats]
    """From predicted values or probabilities to raw scores, element by element."""
    inverse: Callable[[Floats], Floats]
    """From raw scores to predictions: one column of values, or a column for each class."""
    inverse_to_onnx: Callable[[Tensor], Tensor]
    """`inverse` as ONNX operators."""
    scale: str
    """What the raw scores are. Explanations add up on this scale and report its name."""
    is_for_classes: bool = False

    def __post_init__(self) -> None:
        if LINKS.setdefault(self.name, self) is not self:
            raise ValueError(f"two links have the name {self.name!r}")

    def predictions(self, scores: Floats, n_threads: int) -> Floats:
        """`inverse` on several threads, since it can take a third as long as 100 trees."""
        if len(scores) <= _CHUNK_ROWS or self.inverse is _unchanged:
            return self.inverse(scores)
        predictions = np.empty((len(scores), self.inverse(scores[:1]).shape[1]))

        def convert(rows: slice) -> None:
            predictions[rows] = self.inverse(scores[rows])

        run_all(convert, spans(len(scores), _CHUNK_ROWS), n_threads)
        return predictions


def _unchanged(values: Floats) -> Floats:
    return values


def _softmax(scores: Floats) -> Floats:
    """SciPy's arithmetic, without its checks, which take most of the time for one row."""
    powers: Floats = np.exp(scores - scores.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


IDENTITY = Link(
    name="identity",
    forward=_unchanged,
    inverse=_unchanged,
    inverse_to_onnx=lambda scores: scores,
    scale="value",
)
NON_NEGATIVE = Link(
    name="non_negative",
    forward=_unchanged,
    inverse=lambda scores: np.maximum(scores, 0.0),
    inverse_to_onnx=lambda scores: (scores >= 0.0).choose(scores, 0.0),
    scale="value",
)
LOG = Link(
    name="log",
    # A fold may hold only zeros, and its base score must still be finite.
    forward=lambda means: np.log(np.where(means == 0, 1e-300, means)),
    inverse=np.exp,
    inverse_to_onnx=lambda scores: scores.apply("Exp"),
    scale="log_value",
)
LOGISTIC = Link(
    name="logistic",
    forward=logit,
    # The one raw score is the log odds of the second class. Both probabilities are returned.
    inverse=lambda scores: expit(np.concatenate([-scores, scores], axis=1)),
    inverse_to_onnx=lambda scores: ((scores * np.array([1.0, -1.0])).apply("Exp") + 1.0).apply(
        "Reciprocal"
    ),
    scale="log_odds",
    is_for_classes=True,
)
SOFTMAX = Link(
    name="softmax",
    forward=np.log,
    inverse=_softmax,
    inverse_to_onnx=lambda scores: scores.apply("Softmax", axis=1),
    scale="softmax_score",
    is_for_classes=True,
)

# Only imported models have these links.
SIGMOID = Link(
    name="sigmoid",
    forward=logit,
    inverse=expit,
    inverse_to_onnx=lambda scores: ((scores * -1.0).apply("Exp") + 1.0).apply("Reciprocal"),
    scale="log_odds",
)
# Each class has a probability of its own, so they need not sum to 1.
ONE_VS_REST = replace(SIGMOID, name="one_vs_rest", is_for_classes=True)
SIGNED_SQUARE = Link(
    name="signed_square",
    forward=lambda values: np.sign(values) * np.sqrt(np.abs(values)),
    inverse=lambda scores: scores * np.abs(scores),
    inverse_to_onnx=lambda scores: scores * scores.apply("Abs"),
    scale="square_root",
)
