"""A table from before a notebook's preprocessing gets an error that says what the model needs."""

import pandas as pd
import pytest

from tests.model.importing.sources import fit_lightgbm, fit_xgboost, imported
from woodlot import InputError

X = pd.DataFrame({"plan": ["basic", "pro"] * 20, "calls": range(40)})
Y = [0, 1] * 20


@pytest.mark.parametrize("fit", [fit_lightgbm, fit_xgboost])
@pytest.mark.parametrize(
    ("prepared", "advice"),
    [
        (pd.get_dummies(X), "made from 'plan', as by one-hot encoding"),
        (X[["calls"]].to_numpy(), "real names in `columns`"),
        (X[["calls"]].add_suffix("_made"), "add it, with null"),
    ],
)
def test_only_a_column_that_is_absent_may_be_left_empty(fit, prepared, advice, tmp_path):
    model = imported(fit(prepared, Y, 1), tmp_path / "model.json")
    with pytest.raises(InputError, match=advice):
        model.predict(X)
