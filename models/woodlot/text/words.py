"""Divides a string's features among its words."""

import numpy as np

from woodlot.base.arrays import Floats, Integers
from woodlot.text.model import TextModel
from woodlot.text.ngrams import Tokens, hash_strings, is_unspaced


def word_parts(model: TextModel, text: str, n_scores: int) -> tuple[list[str], Floats]:
    """A string's distinct words, normalised, and words by features. Columns sum to the features.

    An n-gram's part is shared equally by the tokens that it covers. The first `n_scores` features
    decide how a script without spaces is divided.
    """
    ngrams, tokens = hash_strings([text])
    terms, n_features = model.vocabulary.terms(ngrams).buckets, model.coefficients.shape[1]
    if not len(terms):
        return [], np.zeros((0, n_features))
    length = np.sqrt((model.vocabulary.idf[terms].astype(np.float64) ** 2).sum())
    known = np.flatnonzero(terms < len(model.coefficients))
    parts = model.coefficients[terms[known]].astype(np.float64) / length
    first, last = tokens.first[known], tokens.last[known]
    words = _words_of_tokens(tokens, first, last, np.abs(parts[:, :n_scores]).max(axis=1))

    index_of = {word: index for index, word in enumerate(dict.fromkeys(words))}
    word_of_token = np.array([index_of[word] for word in words])
    totals, widths = np.zeros((len(index_of), n_features)), last - first + 1
    for offset in range(widths.max(initial=0)):
        covers = widths > offset
        shares = parts[covers] / widths[covers, None]
        np.add.at(totals, word_of_token[first[covers] + offset], shares)
    return list(index_of), totals


def _words_of_tokens(
    tokens: Tokens, first: Integers, last: Integers, strengths: Floats
) -> list[str]:
    """Each token's word. In a script without spaces, the strongest n-grams serve as words."""
    texts: list[str] = []
    has_space, previous = [], ""
    for point, token in zip(tokens.characters.tolist(), tokens.token_of.tolist(), strict=True):
        if not point:
            break
        if (character := chr(point)) != " ":
            if token == len(texts):
                texts.append("")
                has_space.append(previous == " ")
            texts[token] += character
        previous = character
    words, is_free = list(texts), [is_unspaced(text[0]) for text in texts]
    if not any(is_free):
        return words
    for ngram in np.lexsort([first - last, -strengths]):
        start, stop = first[ngram], last[ngram] + 1
        if stop - start > 1 and all(is_free[start:stop]) and not any(has_space[start + 1 : stop]):
            words[start:stop] = ["".join(texts[start:stop])] * (stop - start)
            is_free[start:stop] = [False] * (stop - start)
    return words
