"""`TextEncoder`: the features of free text and of names, such as job titles."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from woodlot.base.arrays import Floats, Integers
from woodlot.base.context import FitContext
from woodlot.base.data import TrainingSet
from woodlot.base.warnings import WarningItem
from woodlot.schema.columns import Column
from woodlot.schema.counters import without_counter, without_counters
from woodlot.schema.encoders.base import Feature, ModelColumn, StatefulEncoder
from woodlot.schema.encoders.categories import CategoryEncoder
from woodlot.text.corpus import Texts
from woodlot.text.fitting import count_scores, fit_text
from woodlot.text.model import TextModel
from woodlot.text.ngrams import hash_strings
from woodlot.text.words import word_parts

_N_COMPONENTS = 8
_MAX_CELLS_WITHOUT_ARROW = 64


class TextCells(NamedTuple):
    """A text column's rows, with all that is the same in every fold."""

    texts: Texts
    fixed: Floats
    """The features that are not learnt, for each string of the corpus and then a missing row."""

    def take(self, rows: Integers) -> "TextCells":
        return TextCells(self.texts.take(rows), self.fixed)

    def beside(self, learnt: Floats) -> Floats:
        return np.hstack([self.fixed[self.texts.positions], learnt])


class TextEncoder(StatefulEncoder):
    """The category if the column has categories, the length, ridge scores and SVD components.

    A spelling that training did not see is scored by its n-grams, so it needs no warning.
    """

    state_type = TextModel

    def __init__(self, column: ModelColumn) -> None:
        super().__init__(column)
        self._category = CategoryEncoder(column) if column.categories else None
        self._n_fixed = 2 if column.categories else 1
        self._n_learnt = column.n_scores + column.n_components

    @classmethod
    def model_column(cls, column: Column, values: pa.ChunkedArray) -> ModelColumn:
        with_categories = column.content == "names"
        if with_categories:
            plain = CategoryEncoder.model_column(column, values)
        else:  # The case variants would put the user's text in the archive.
            plain = super().model_column(column, values).model_copy(update={"case_variants": {}})
        return plain.model_copy(update={"type": "text", "n_components": _N_COMPONENTS})

    def column_for_classes(self, n_classes: int) -> ModelColumn:
        return self.column.model_copy(update={"n_scores": count_scores(n_classes)})

    def features(self) -> list[Feature]:
        column = self.column
        numbered = [f"text score {at + 1}" for at in range(column.n_scores)]
        scores = numbered if column.n_scores > 1 else ["text score"]
        return [
            *(self._category.features() if self._category else []),
            Feature(column, "length"),
            *(Feature(column, part, score_index=at) for at, part in enumerate(scores)),
            *(Feature(column, f"text component {at + 1}") for at in range(column.n_components)),
        ]

    def check_state(self, state: TextModel) -> None:
        state.check(self._n_learnt)

    def prepare(self, values: pa.ChunkedArray) -> TextCells:
        texts = Texts.of(without_counters(values, self.column.counter))
        fixed = np.full((len(texts.corpus.lengths) + 1, self._n_fixed), np.nan)
        fixed[:-1, -1] = texts.corpus.lengths
        if self._category:
            fixed[:-1, 0] = list(map(self._category.encode_cell, texts.corpus.strings.to_pylist()))
        return TextCells(texts, fixed)

    def fit_transform(
        self,
        prepared: TextCells,
        data: TrainingSet,
        splits: Sequence[tuple[Integers, Integers]],
        context: FitContext,
    ) -> tuple[TextModel, Floats]:
        model, learnt = fit_text(prepared.texts, data, splits, self.column.n_components, context)
        return model, prepared.beside(learnt)

    def transform_prepared(self, prepared: TextCells) -> Floats:
        texts = prepared.texts
        if self.column.state is not None:
            return prepared.beside(self.column.state.transform(texts))
        # Until the fit, a checksum stands in for the first score, so that only equal rows match.
        learnt = np.zeros((len(texts.positions), self._n_learnt))
        strings = texts.corpus.strings.cast(pa.large_binary())
        checksums = [zlib.crc32(string.as_py()) for string in strings]
        learnt[:, 0] = np.array([*checksums, np.nan])[texts.positions]
        return prepared.beside(learnt)

    def encode_cells(self, cells: list[Any], first_row: int) -> tuple[Floats, list[WarningItem]]:
        if self.column.state is None or len(cells) > _MAX_CELLS_WITHOUT_ARROW:
            return super().encode_cells(list(map(_as_valid_unicode, cells)), first_row)
        texts = list(map(self._text_of, cells))
        features = np.empty((len(texts), self._n_fixed + self._n_learnt))
        ngrams = hash_strings([text or "" for text in texts])[0]
        features[:, self._n_fixed :] = self.column.state.features_of(ngrams)
        for row, text in enumerate(texts):
            if text is None:
                features[row] = np.nan
                continue
            features[row, self._n_fixed - 1] = len(text)
            if self._category:
                features[row, 0] = self._category.encode_cell(text)
        return features, self._missing_warnings(texts.count(None))

    def _text_of(self, cell: Any) -> str | None:
        return without_counter(self.parser(cell), self.column.counter)

    def inverse_transform(self, features: Floats) -> pa.ChunkedArray:
        if self._category:
            return self._category.inverse_transform(features)
        return super().inverse_transform(features)

    def word_scores(self, cell: Any) -> tuple[list[str], Floats]:
        """A cell's distinct words, and words by `features`: each word's additive part of each.

        The parts of a score or a component add up to it. The category and the length get zeros.
        """
        words, parts = word_parts(
            self.column.state, self._text_of(cell) or "", self.column.n_scores
        )
        return words, np.hstack([np.zeros((len(words), self._n_fixed)), parts])


def _as_valid_unicode(cell: Any) -> Any:
    """Arrow refuses half of a surrogate pair, which `hash_strings` reads as a question mark."""
    return cell.encode(errors="replace").decode() if isinstance(cell, str) else cell
