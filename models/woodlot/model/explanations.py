"""What `explain` returns in the library: a list of explanations that shap's plots can draw."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.base.errors import InputError
from woodlot.explain.contributions import Explanation
from woodlot.explain.results import Cells, ExplainedRows, column_cells
from woodlot.model.trained import TrainedModel
from woodlot.runtime.threads import available_threads
from woodlot.schema import Label, find_label

_MAX_TEXT_LENGTH = 40
_SECONDS_PER_YEAR = 365.2425 * 86_400


class Explanations(list[Explanation]):
    """An `Explanation` for each row. `values` and `base_values` have the shapes that shap's have.

    With three or more classes, the list explains each row's predicted class, and the arrays have a
    last axis with every class.
    """

    def __init__(
        self,
        model: TrainedModel,
        explained: ExplainedRows,
        cells: Cells,
        features: Floats,
        background: Floats | None,
    ) -> None:
        super().__init__(explained.explanations())
        self._model, self._explained, self._cells = model, explained, cells
        self._features, self._background = features, background

    @property
    def feature_names(self) -> list[str]:
        """The input columns, in the order of `values`."""
        return self._model.schema.names

    @property
    def values(self) -> Floats:
        """The contributions, as rows by columns."""
        return self._arrays[1]

    @property
    def base_values(self) -> Floats:
        """Each row's baseline."""
        return self._arrays[0]

    def to_shap(self, label: Label | None = None) -> Any:
        """A `shap.Explanation`, as in `shap.plots.beeswarm(model.explain(X).to_shap())`.

        Most plots draw one class, so with three or more pass its `label`.
        """
        import shap  # Only this method needs it.

        classes = self._model.target.classes
        if label is not None and not classes:
            raise InputError("not_a_classifier", "a regression model has no class to explain")
        baselines, values = self._arrays if label is None else self._of(find_label(classes, label))
        data, display_data = self._columns_to_plot()
        return shap.Explanation(
            values,
            baselines,
            data,
            display_data,
            feature_names=self.feature_names,
            output_names=list(map(str, classes)) if values.ndim == 3 else None,
        )

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        if self._model.target.task != "multiclass":
            return self._explained.baselines, self._explained.contributions
        baselines, values = zip(*map(self._of, range(len(self._model.target.classes))), strict=True)
        return np.stack(baselines, axis=-1), np.stack(values, axis=-1)

    def _of(self, output: int) -> tuple[Floats, Floats]:
        background = self._model.background if self._background is None else self._background
        baseline, contributions, _ = self._model.explainer.shap_values(
            self._features, output, background, available_threads()
        )
        return np.full(len(contributions), baseline), contributions

    def _columns_to_plot(self) -> tuple[Array, Array | None]:
        """The values that place and colour the points, and those that label them.

        Categories and text stay strings, which shap draws in grey, as they have no high or low.
        """
        schema = self._model.schema
        numbers = self._features[:, np.unique(schema.feature_columns, return_index=True)[1]]
        for index, column in enumerate(schema.columns):
            if column.type == "datetime":  # The plots take only numbers and strings.
                numbers[:, index] = 1970 + numbers[:, index] / _SECONDS_PER_YEAR
        if not any(column.holds_strings for column in schema.columns):
            return numbers, None
        data, shown = numbers.astype(object), numbers.astype(object)
        for index, column in enumerate(schema.columns):
            if column.holds_strings:
                shown[:, index] = _as_labels(column_cells(self._cells, column.name))
                data[:, index] = numbers[:, index] if column.ordered else shown[:, index]
        return data, shown

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle as a plain list, which leaves the model and the rows behind."""
        return list, (list(self),)


def _as_labels(cells: Sequence[Any]) -> list[str]:
    # NaN is the one value that differs from itself.
    return ["missing" if c is None or c != c else str(c)[:_MAX_TEXT_LENGTH] for c in cells]
