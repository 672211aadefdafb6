"""Small generated tables for the learners' tests."""

import numpy as np
import pandas as pd

TASKS = ["binary", "multiclass", "regression"]


def _target(signal, task):
    if task == "regression":
        return signal
    return np.digitize(signal, np.quantile(signal, [0.65] if task == "binary" else [0.3, 0.65]))


def numeric_table(task, n_rows=300, seed=0, *, missing=0.0):
    """Features, target and row weights, with this fraction of the features `missing`.

    The values are exact in float32, because the reference libraries round their inputs to it.
    """
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows, 5)).astype(np.float32).astype(np.float64)
    signal = X[:, 0] + X[:, 1] * X[:, 2] + np.sin(2 * X[:, 3]) + random.normal(0, 0.4, n_rows)
    X[random.random(X.shape) < missing] = np.nan
    return X, _target(signal, task), random.uniform(0.5, 2, n_rows)


def mixed_table(task, n_rows=300, seed=0, *, n_shops=12):
    """A data frame with categories and missing values, and its target."""
    random = np.random.default_rng(seed)
    shop = random.integers(n_shops, size=n_rows)
    frame = pd.DataFrame(
        {
            "amount": random.normal(size=n_rows),
            "visits": random.integers(8, size=n_rows).astype(float),
            "shop": [f"shop {number}" for number in shop],
            "plan": random.choice(["basic", "pro", "team"], n_rows),
        }
    )
    signal = frame["amount"] + 2.0 * (shop % 3 == 0) + (frame["plan"] == "pro")
    signal = signal.to_numpy() + random.normal(0, 0.3, n_rows)
    for name in ("visits", "plan"):
        frame.loc[random.random(n_rows) < 0.1, name] = None
    return frame, _target(signal, task)


def outputs(model, X):
    """Probabilities for a classifier, and values for a regressor."""
    return model.predict_proba(X) if len(getattr(model, "classes_", [])) else model.predict(X)
