"""Tables with text: `auto` against a ridge score beside LightGBM, and against CatBoost."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import catboost
import lightgbm
import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import KFold, cross_val_predict, train_test_split
from sklearn.pipeline import make_union

import woodlot
from benchmarks.load import latencies
from benchmarks.server import post, serving
from benchmarks.tables import Source, Split


class TextTable(NamedTuple):
    source: Source
    texts: tuple[str, ...]
    """The rivals are told which columns are text. Woodlot is not."""

    def split(self, folder: Path, max_rows: int | None) -> Split:
        """A quarter of the rows is for testing. Strings stay strings, as `read_csv` gives them."""
        frame = self.source.frame(folder).sample(frac=1, random_state=0)
        targets = frame.pop(self.source.target).to_numpy()
        if self.source.classifies:
            targets = np.unique(targets, return_inverse=True)[1]
        train, labels, *test = Split.after(len(frame) * 3 // 4, frame, targets)
        return Split(train[:max_rows], labels[:max_rows], *test)

    def categories(self, frame: pd.DataFrame) -> list[str]:
        return [name for name in frame.select_dtypes(exclude="number") if name not in self.texts]


TABLES = [
    TextTable(Source("property_claims", "peril"), ("Description",)),
    TextTable(Source("car_models", "hwy", classifies=False), ("model", "trans")),
    TextTable(Source("open_payments", "status"), ("company", "device", "drug", "specialty")),
    TextTable(Source("video_games", "log_sales", classifies=False), ("Name", "Publisher")),
    TextTable(Source("modeldata/training_data", "score", ignored=("product",)), ("review",)),
    TextTable(
        Source("modeldata/tate_text", "year", classifies=False, ignored=("id",)),
        ("artist", "title", "medium"),
    ),
    TextTable(
        Source("openintro/fastfood", "calories", classifies=False, ignored=(
            "cal_fat", "total_fat", "sat_fat", "trans_fat", "cholesterol", "sodium", "total_carb",
            "fiber", "sugar", "protein", "vit_a", "vit_c", "calcium", "salad",
        )),
        ("item",),
    ),
]  # fmt: skip

Contender = Callable[[TextTable, Split], np.ndarray]
"""Fits on one thread, and returns the test rows' probabilities or amounts."""


def on_whole_tables(folder: Path, threads: int, repeats: int) -> str:
    """Text: `auto` against a ridge score beside LightGBM"""
    return _compare({"the ridge": with_ridge_and_lightgbm}, TABLES, folder, max_rows=None)


def on_samples(folder: Path, threads: int, repeats: int) -> str:
    """Text: `auto` against both rivals, on few enough rows for CatBoost"""
    rivals = {"the ridge": with_ridge_and_lightgbm, "CatBoost": with_catboost}
    return _compare(rivals, TABLES[:4], folder, max_rows=600)


def one_row(folder: Path, threads: int, repeats: int) -> str:
    """Text: the API's processor time for a one-row request, with 100 words and without"""
    frame, random = TABLES[4].source.frame(folder)[:1000], np.random.default_rng(0)
    words = np.array(" ".join(frame["review"]).split())
    frame["review"] = [" ".join(np.resize([*text.split(), *random.choice(words, 100)], 100))
                       for text in frame["review"]]  # fmt: skip
    numbers = [f"x{at}" for at in range(10)]
    frame[numbers] = random.random((len(frame), 10)).round(4)
    with serving(threads) as (api, process):
        dataset = post(api, "/datasets", content=frame.to_csv(index=False))
        request = {"dataset_id": dataset["id"], "target": "score", "algorithm": "extreme_boosting"}
        request |= {"params": {"n_estimators": 100}, "validation": {"method": "holdout"}}
        bodies = []
        for features in (numbers, [*numbers, "review"]):
            job = post(api, "/train", params={"wait": 120}, json=request | {"features": features})
            rows = frame[features].to_dict("records")
            post(api, "/predict", json={"model_id": job["id"], "rows": rows[:1]})
            bodies.append([json.dumps({"model_id": job["id"], "rows": [r]}).encode() for r in rows])

        def cost(requests: list[bytes]) -> float:
            start = sum(process.cpu_times()[:2])
            count = len(latencies(api.base_url.port, requests, 2, 1))
            return 1000 * (sum(process.cpu_times()[:2]) - start) / count

        plain, with_text = np.median([list(map(cost, bodies)) for _ in range(repeats)], axis=0)
    return (
        "| Ten numbers | With 100 words too | Ratio | Target |\n|---|---|---|---|\n"
        f"| {plain:.2f} ms | {with_text:.2f} ms | {with_text / plain:.2f}x | Under 2x |"
    )


def _compare(
    rivals: dict[str, Contender], tables: list[TextTable], folder: Path, max_rows: int | None
) -> str:
    against = " | ".join(f"Against {name}" for name in rivals)
    lines = [
        f"| Table | Training rows | `auto`'s loss | {against} | Seconds, in that order |",
        "|---" * (4 + len(rivals)) + "|",
    ]
    for table in (TABLES[1], TABLES[4]):  # Kernels load outside the timing.
        with_woodlot(table, table.split(folder, 100))
    results = []
    for table in tables:
        split = table.split(folder, max_rows)
        contenders = (with_woodlot, *rivals.values())
        results.append(np.transpose([measure(each, table, split) for each in contenders]))
        start = f"{table.source.name} | {len(split.train_labels):,} | {results[-1][0, 0]:.4g}"
        lines.append(_row(start, *results[-1]))
    losses, seconds = np.swapaxes(results, 0, 1)
    summary = _row("**Geometric mean; total time** | |", gmean(losses), seconds.sum(axis=0))
    return "\n".join([*lines, summary])


def _row(start: str, losses: np.ndarray, seconds: np.ndarray) -> str:
    changes = " | ".join(f"{losses[0] / loss - 1:+.1%}" for loss in losses[1:])
    return f"| {start} | {changes} | {', '.join(f'{each:.1f}' for each in seconds)} |"


def with_woodlot(table: TextTable, split: Split) -> np.ndarray:
    learner = woodlot.AutoClassifier if table.source.classifies else woodlot.AutoRegressor
    model = learner(n_jobs=1, random_state=0).fit(split.train_features, split.train_labels)
    return _outputs(model, split.test_features)


def with_ridge_and_lightgbm(table: TextTable, split: Split) -> np.ndarray:
    """Each text becomes out-of-fold ridge scores. LightGBM stops early, and is then refitted."""
    train, labels, test = split.train_features, split.train_labels, split.test_features
    kinds = {name: train[name].astype("category").dtype for name in table.categories(train)}
    train, test = (
        each.assign(**{name: each[name].astype("category").cat.set_categories(kind.categories)
                       for name, kind in kinds.items()})
        for each in (train, test)
    )  # fmt: skip
    n_classes = labels.max() + 1 if table.source.classifies else 0
    targets = np.eye(n_classes)[labels] if n_classes > 2 else labels
    for name in table.texts:
        tfidf = make_union(
            TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
            TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4), sublinear_tf=True),
        )
        matrix, ridge = tfidf.fit_transform(train.pop(name).fillna("")), Ridge(alpha=3.0)
        held_out = cross_val_predict(ridge, matrix, targets, cv=KFold(5))
        new = ridge.fit(matrix, targets).predict(tfidf.transform(test.pop(name).fillna("")))
        for frame, scores in ((train, held_out), (test, new)):
            for at, column in enumerate(scores.reshape(len(frame), -1).T):
                frame[f"{name}_{at}"] = column
    learner = lightgbm.LGBMClassifier if n_classes else lightgbm.LGBMRegressor
    model = learner(n_estimators=2000, learning_rate=0.05, n_jobs=1, verbose=-1)
    rows, others, of_rows, of_others = train_test_split(train, labels, random_state=0)
    stopping = lightgbm.early_stopping(50, verbose=False)
    model.fit(rows, of_rows, eval_set=[(others, of_others)], callbacks=[stopping])
    return _outputs(model.set_params(n_estimators=model.best_iteration_).fit(train, labels), test)


def with_catboost(table: TextTable, split: Split) -> np.ndarray:
    categories = table.categories(split.train_features)
    blanks = dict.fromkeys([*categories, *table.texts], "")
    learner = catboost.CatBoostClassifier if table.source.classifies else catboost.CatBoostRegressor
    model = learner(
        cat_features=categories,
        text_features=list(table.texts),
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )
    model.fit(split.train_features.fillna(blanks), split.train_labels)
    return _outputs(model, split.test_features.fillna(blanks))


def _outputs(model: object, features: pd.DataFrame) -> np.ndarray:
    return getattr(model, "predict_proba", model.predict)(features)


def measure(contender: Contender, table: TextTable, split: Split) -> tuple[float, float]:
    """The test loss, and the processor seconds to fit and predict."""
    start = time.process_time()
    outputs = contender(table, split)
    seconds = time.process_time() - start
    if not table.source.classifies:
        return root_mean_squared_error(split.test_labels, outputs), seconds
    return log_loss(split.test_labels, outputs, labels=range(outputs.shape[1])), seconds
