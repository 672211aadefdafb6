"""Fit and prediction times on a generated table."""

import numpy as np
from lightgbm import LGBMClassifier
from sklearn import ensemble
from sklearn.datasets import make_classification
from xgboost import XGBClassifier

import woodlot
from benchmarks.contest import Split, as_markdown, run_contest


def generated_table(n_train: int, n_test: int) -> Split:
    """28 continuous features with interactions and label noise, so that no model is near 1."""
    features, labels = make_classification(
        n_train + n_test,
        28,
        n_informative=20,
        n_redundant=4,
        n_clusters_per_class=8,
        class_sep=0.5,
        flip_y=0.3,
        random_state=0,
    )
    features = features.astype(np.float32)
    return Split(features[:n_train], labels[:n_train], features[n_train:], labels[n_train:])


def boosting(threads: int, repeats: int) -> str:
    """Boosting: 1M x 28, 100 trees of depth 6; 500k rows predicted"""
    shared = {
        "n_estimators": 100,
        "max_depth": 6,
        "learning_rate": 0.1,
        "reg_lambda": 1.0,
        "n_jobs": threads,
        "random_state": 0,
    }
    contenders = {
        "Woodlot": lambda: woodlot.ExtremeBoostingClassifier(**shared),
        "LightGBM": lambda: LGBMClassifier(num_leaves=64, verbose=-1, **shared),
        "XGBoost": lambda: XGBClassifier(tree_method="hist", **shared),
    }
    return as_markdown(run_contest(contenders, generated_table(1_000_000, 500_000), repeats))


def forest(threads: int, repeats: int) -> str:
    """Random forest: 100k x 28, 50 full trees; 100k rows predicted"""
    shared = {"n_estimators": 50, "n_jobs": threads, "random_state": 0}
    contenders = {
        "Woodlot": lambda: woodlot.RandomForestClassifier(**shared),
        "scikit-learn": lambda: ensemble.RandomForestClassifier(**shared),
    }
    return as_markdown(run_contest(contenders, generated_table(100_000, 100_000), repeats))
