"""How many rows one request may have scored or explained, and how much work they are."""

from operator import attrgetter

from woodlot.base.limits import Limits
from woodlot.model.trained import TrainedModel
from woodlot_service.backend import limits_of
from woodlot_service.http.load import Size
from woodlot_service.predictions.schemas import PredictOptions
from woodlot_service.settings import Settings

_VALUES_PER_ROW = 20
_STEPS_PER_EXPLANATION = 500_000
"""A thousand such rows take about half a minute of one core."""
_CONTRIBUTIONS_PER_ROW = 2000
_SAMPLED_SHARE = 0.1
_TREES_PER_CELL = 100
"""A row passes through this many trees in the time that one value of the reply takes."""


def prediction_limits(
    settings: Settings, model: TrainedModel, asked: PredictOptions, n_kept: int
) -> Limits:
    """A row that costs more than an ordinary one takes up more of the limit."""
    n_values = len(model.target.classes) + n_kept
    scored = limits_of(settings, "max_prediction_rows", _VALUES_PER_ROW / max(1, n_values))
    if not asked.explain:
        return scored
    explainer = model.explainer
    share = min(
        _STEPS_PER_EXPLANATION / max(1, explainer.cost_per_row),
        _CONTRIBUTIONS_PER_ROW / len(model.schema.columns),
        _SAMPLED_SHARE if explainer.method == "sampled" else 1,
    )
    return min(scored, limits_of(settings, "max_explained_rows", share), key=attrgetter("max_rows"))


def size_of_work(model: TrainedModel, asked: PredictOptions, n_rows: int) -> Size:
    """For a small body. One row is answered sooner than another process loads the model."""
    if n_rows == 1:
        return Size.SMALL
    size = Size.of_cells(n_rows * (len(model.target.classes) + model.n_trees / _TREES_PER_CELL))
    if not asked.explain:
        return size
    steps = n_rows * model.explainer.cost_per_row / _STEPS_PER_EXPLANATION
    contributions = n_rows * len(model.schema.columns)
    return max(size, Size.of(steps, small=4, medium=30), Size.of_cells(contributions))
