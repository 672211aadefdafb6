"""Shares out a text column's contribution among the words of each row.

A predictor never sees a word. It sees text features that are linear in the n-grams, so each word
has an additive part in each of them, and leaving a word out means subtracting its parts.

The words that raise the output are one player, and those that lower it are another. The value of a
coalition is the column's contribution with only its words left in. Each player's Shapley value is
divided among its words in proportion to their linear effects: parts times the output's slopes.
This is DeepLIFT's RevealCancel rule (Shrikumar, Greenside and Kundaje 2017). Rescaling all words by
one factor would be simpler, but that factor has no bound when the words cancel out, and may have
the wrong sign.

The amounts of all words add up to the contribution, less that of the same cell without its words.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from woodlot.base.arrays import Array, Floats
from woodlot.explain.contributions import Explainer, Word
from woodlot.explain.results import Cells, column_cells
from woodlot.explain.spellings import as_written
from woodlot.predictor import BLOCK_CELLS, ShapValues
from woodlot.runtime.threads import spans
from woodlot.schema import Schema
from woodlot.schema.cells import cell_text
from woodlot.schema.encoders import TextEncoder
from woodlot.text.ngrams import is_unspaced, normalised

MAX_WORDS = 10
EXPLANATIONS_PER_TEXT = 6
"""What a text column's words cost: three more explanations, and the predictions for the slopes."""

_ROWS_PER_BLOCK = 64
_MAX_JOINED_LENGTH = 12
_STRONG = 0.2
"""An amount from this fraction of its row's largest on is strong."""
_ROUNDING = 1e-9
"""An amount below this fraction of its row's largest is a rounding error."""


class ExplainedScore(NamedTuple):
    """The score of one class, or a regression's prediction, as a function of the features."""

    explainer: Explainer
    output: int
    background: Floats | None
    n_threads: int

    def shap_values(self, values: Array) -> ShapValues:
        return self.explainer.shap_values(values, self.output, self.background, self.n_threads)

    def outputs(self, values: Array) -> Floats:
        return self.explainer.outputs(values, self.output, self.n_threads)


class _TextColumn(NamedTuple):
    score: ExplainedScore
    position: int
    features: slice


def read_texts(schema: Schema, cells: Cells) -> dict[str, Array]:
    """Each text column's cells, as they were sent."""
    return {name: np.fromiter(column_cells(cells, name), object) for name in schema.text_names}


def share_among_words(
    score: ExplainedScore,
    schema: Schema,
    name: str,
    texts: Array,
    values: Array,
    contributions: Floats,
) -> Array:
    """For each row, a list of the words that mattered most in one column, largest amount first."""
    index, column_of = schema.names.index(name), schema.feature_columns
    encoder, start = schema.encoders[index], column_of.index(index)
    assert isinstance(encoder, TextEncoder)
    column = _TextColumn(score, index, slice(start, start + column_of.count(index)))
    found = np.fromiter(([] for _ in texts), object)
    present = np.flatnonzero(~np.isnan(values[:, start]))
    for block in spans(len(present), _ROWS_PER_BLOCK):
        rows = present[block]
        scored = [encoder.word_scores(text) for text in texts[rows]]
        parts = [own for _, own in scored]
        amounts = _amounts(column, parts, values[rows], contributions[rows, index])
        for row, (words, _), own in zip(rows, scored, amounts, strict=True):
            found[row] = _largest(words, own, texts[row])
    return found


def _amounts(
    column: _TextColumn, parts: list[Floats], values: Floats, contributions: Floats
) -> list[Floats]:
    """Each row's amount for each of its words."""
    wordless = values.copy()
    wordless[:, column.features] -= [own.sum(axis=0) for own in parts]
    slopes = _slopes(column, parts, values, wordless)
    effects = [(own * slope).sum(axis=1) for own, slope in zip(parts, slopes, strict=True)]
    coalitions = np.stack([wordless] * 3)
    for row, (own, effect) in enumerate(zip(parts, effects, strict=True)):
        coalitions[1, row, column.features] += own[effect > 0].sum(axis=0)
        coalitions[2, row, column.features] += own[effect < 0].sum(axis=0)
    by_column = column.score.shap_values(coalitions.reshape(-1, values.shape[1])).contributions
    neither, raising, lowering = by_column[:, column.position].reshape(3, -1)
    raised = (raising - neither + contributions - lowering) / 2
    lowered = (lowering - neither + contributions - raising) / 2
    return list(map(_divide, effects, raised, lowered))


def _slopes(column: _TextColumn, parts: list[Floats], values: Floats, wordless: Floats) -> Floats:
    """Rows by the column's features: the output's slope over the range that a row's words span.

    Trees are flat almost everywhere, so this is a secant. The column's other features are held at
    their values with and then without the words, as at either alone they may hide this one.
    """
    lows = np.array([own.clip(max=0).sum(axis=0) for own in parts])
    highs = np.array([own.clip(min=0).sum(axis=0) for own in parts])
    rows, features = np.nonzero(highs > lows)
    slopes = np.zeros(lows.shape)
    for block in spans(len(rows), 1 + BLOCK_CELLS // (4 * values.shape[1])):
        row, feature = rows[block], features[block]
        position, ends = column.features.start + feature, [lows[row, feature], highs[row, feature]]
        probes = np.array([[values[row]] * 2, [wordless[row]] * 2])
        probes[:, :, np.arange(len(row)), position] = wordless[row, position] + ends
        outputs = column.score.outputs(probes.reshape(-1, values.shape[1]))
        low, high = outputs.reshape(2, 2, -1).sum(axis=0)
        slopes[row, feature] = (high - low) / (ends[1] - ends[0])
    return slopes


def _divide(effects: Floats, raised: float, lowered: float) -> Floats:
    """Divide each side's total among its words. A side that is alone gets both totals."""
    up, down = effects.clip(min=0), effects.clip(max=0)
    if not up.any() or not down.any():
        return effects * ((raised + lowered) / (effects.sum() or 1.0))
    return np.asarray(up * (raised / up.sum()) + down * (lowered / down.sum()))


def _largest(words: list[str], amounts: Floats, cell: object) -> list[Word]:
    sizes, text = np.abs(amounts), cell if isinstance(cell, str) else cell_text(cell)
    order = np.argsort(-sizes, kind="stable")[: 2 * MAX_WORDS]  # Some may be joined.
    order = order[sizes[order] > _ROUNDING * sizes.max(initial=0)]
    by_word = {words[index]: float(amounts[index]) for index in order}
    _join_fragments(by_word, text)
    largest = sorted(by_word, key=lambda word: -abs(by_word[word]))[:MAX_WORDS]
    pairs = zip(as_written(largest, text), largest, strict=True)
    return [Word(word=written, contribution=by_word[word]) for written, word in pairs]


def _join_fragments(by_word: dict[str, float], text: str) -> None:
    """In a script without spaces, join neighbouring n-grams that have strong effects of one sign.

    Such n-grams are usually the pieces of one word, as in Thai or in Japanese kana.
    """
    least = _STRONG * max(map(abs, by_word.values()), default=0)
    strong = [word for word in by_word if is_unspaced(word[0]) and abs(by_word[word]) >= least]
    folded = normalised(text.strip()) if len(strong) > 1 else ""

    def can_join(pair: tuple[str, str]) -> bool:
        is_alike = by_word[pair[0]] * by_word[pair[1]] > 0
        return is_alike and len(whole := "".join(pair)) <= _MAX_JOINED_LENGTH and whole in folded

    while pair := next(filter(can_join, permutations(strong, 2)), None):
        whole = "".join(pair)
        by_word[whole] = by_word.get(whole, 0.0) + sum(map(by_word.pop, pair))
        strong = [*(word for word in strong if word not in (*pair, whole)), whole]
