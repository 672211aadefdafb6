"""The library takes what pandas, Polars and NumPy give."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import woodlot

X = np.random.default_rng(0).normal(size=200)
Y = X > 0.8


@pytest.mark.parametrize("column", [pd.cut(X, [-9, 0, 0.8, 9]), pd.to_timedelta(X, unit="h")])
def test_bins_and_durations_are_features(column):
    frame = pd.DataFrame({"x": column})
    assert (woodlot.DecisionTreeClassifier().fit(frame, Y).predict(frame) == Y).all()


def test_a_mask_means_missing():
    masked = np.ma.array(np.ones((200, 1), int), mask=Y[:, None])
    assert (woodlot.DecisionTreeClassifier().fit(masked, Y).predict(masked) == Y).all()


def test_smote_keeps_the_text_of_a_polars_frame():
    frame = pl.DataFrame({"x": X, "word": np.where(Y, "a rather long word", "b")})
    rows, labels = woodlot.SMOTE(random_state=0).fit_resample(frame, Y)
    assert labels.mean() == 0.5
    assert ((rows["word"] == "b").to_numpy() == ~labels).all()
