"""The settings that boosting is tried with when a user gives none.

Penalties and least weights are written here in rows, and scaled to a table's hessians.
"""

from dataclasses import replace

import numpy as np

from woodlot.base.data import TrainingSet
from woodlot.learners.boosting.run import Recipe
from woodlot.learners.boosting.tuning import LARGE_ROWS

_USUAL_ROWS = 20_000

_NOISY = Recipe(learning_rate=0.1, has_fixed_rate=False, score_noise=1.0, category_penalty=1.0)
_ALONE = replace(
    _NOISY, learning_rate=0.08, max_cuts=6, subsample=0.8, colsample_bytree=0.8, reg_lambda=5
)
_MEDIUM = replace(_NOISY, learning_rate=0.08, max_cuts=12, reg_lambda=6)
_SHALLOW = replace(
    _NOISY,
    learning_rate=0.2,
    max_depth=2,
    max_cuts=1,
    subsample=0.8,
    reg_lambda=3,
    category_penalty=0.5,
)
_DEEP = replace(_NOISY, max_depth=9, max_cuts=1, max_bins=64, reg_lambda=10, min_child_weight=3)
_GREEDY = replace(
    _NOISY,
    max_depth=4,
    subsample=0.8,
    colsample_bytree=0.6,
    reg_lambda=5,
    score_noise=0.5,
    category_penalty=0.5,
)
_LARGE = replace(_NOISY, learning_rate=0.08, max_depth=9, max_cuts=12, reg_lambda=50)


def lone_recipe(data: TrainingSet) -> Recipe:
    return _suited(_ALONE, data)


def varied_recipes(data: TrainingSet) -> dict[str, Recipe]:
    """They err in different ways, so they blend well. The safest is first, for lack of time."""
    recipes = {"medium": _MEDIUM, "shallow": _SHALLOW, "deep": _DEEP, "greedy": _GREEDY}
    if data.n_rows > LARGE_ROWS:
        recipes = {"medium": _MEDIUM, "deep": _LARGE}
    return {name: _suited(recipe, data) for name, recipe in recipes.items()}


def _suited(recipe: Recipe, data: TrainingSet) -> Recipe:
    row_hessian = float(data.weights[data.weights > 0].mean())
    if data.n_classes:
        shares = data.class_totals() / data.weights.sum()
        spread = float(np.mean(shares * (1 - shares))) or 0.25
        row_hessian *= spread if data.n_classes == 2 else 2 * spread
    # More rows bear longer steps, and would otherwise need very many.
    stride = min(max(1.0, data.n_rows / _USUAL_ROWS) ** 0.25, 3.0)
    return replace(
        recipe,
        learning_rate=recipe.learning_rate * stride,
        reg_lambda=recipe.reg_lambda * row_hessian,
        min_child_weight=recipe.min_child_weight * row_hessian,
    )
