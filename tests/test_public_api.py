"""What `import woodlot` promises, and what a new learner or resampler must not leave out."""

import inspect
import tomllib
from pathlib import Path

import numpy as np
import pytest
from imblearn.ensemble import BalancedBaggingClassifier
from imblearn.pipeline import make_pipeline
from sklearn import ensemble
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

import woodlot
from tests.learners.factories import LEARNERS, make
from tests.tables import numeric_table
from woodlot.runtime.threads import available_threads, thread_count
from woodlot.training.catalogue import ALGORITHMS, RESAMPLERS

ROOT = Path(__file__).parents[1]
SAMPLERS = {entry.resampler.__name__: entry.resampler for entry in RESAMPLERS.values()}


def test_the_catalogues_classes_are_exported_and_no_others():
    exported = {name: getattr(woodlot, name) for name in woodlot.__all__}
    estimators = {name: each for name, each in exported.items() if hasattr(each, "get_params")}
    differing = estimators.items() ^ (LEARNERS | SAMPLERS).items()
    assert not differing, "list it in training/catalogue.py and in woodlot/__init__.py's __all__"


@pytest.mark.parametrize("names", [ALGORITHMS, RESAMPLERS])
def test_the_catalogues_names_are_documented(names):
    text = (ROOT / "docs/algorithms.md").read_text()
    missing = [name for name in names if f"`{name}`" not in text]
    assert not missing, "add it to a table in docs/algorithms.md"


@pytest.mark.parametrize("name", [*LEARNERS, *SAMPLERS])
def test_an_estimator_shows_nothing_that_is_not_documented(name):
    X, y, _ = numeric_table("binary", 40)
    if name in SAMPLERS:
        estimator = SAMPLERS[name](random_state=0)
        estimator.fit_resample(X, y)
    else:
        estimator = make(name, max_trees=2).fit(X, y)
    own = set(dir(estimator)) - set(dir(BaseEstimator)) - set(estimator.get_params())
    shown = [each for each in own if not each.startswith("_") and not each.endswith("_request")]
    text = (ROOT / "docs/python.md").read_text()
    missing = [each for each in shown if f"`{each}`" not in text]
    assert not missing, "begin it with an underscore, or promise it in docs/python.md"


def test_the_version_is_the_packages():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert woodlot.__version__ == project["version"]


@pytest.mark.parametrize("n_jobs", [None, 0, -1])
def test_n_jobs_for_all_cpus_gives_the_available_threads(n_jobs):
    assert thread_count(n_jobs) == available_threads()


@pytest.mark.parametrize(
    ("name", "given", "needed"),
    [
        ("GradientBoostingRegressor", {"alpha": 0.5}, {"loss": "quantile"}),
        ("GradientBoostingRegressor", {"tol": 0.1}, {"n_iter_no_change": 1}),
        ("GradientBoostingClassifier", {"validation_fraction": 0.3}, {"n_iter_no_change": 1}),
        ("ExtremeBoostingClassifier", {"validation_fraction": 0.3}, {"early_stopping_rounds": 1}),
        ("NearMiss", {"n_neighbors_ver3": 20}, {"version": 3}),
    ],
)
def test_a_parameter_without_effect_gives_a_warning(name, given, needed):
    X, y, _ = numeric_table("binary", 60)

    def fit(**parameters):
        if name in SAMPLERS:
            return SAMPLERS[name](**parameters).fit_resample(X, y)
        return make(name, max_trees=2, **parameters).fit(X, y)

    (unused,), (switch,) = given, needed
    with pytest.warns(woodlot.WoodlotWarning, match=f"'{unused}' was not needed.*{switch}"):
        fit(**given)
    fit(**given, **needed)  # Any warning fails a test.


@pytest.mark.parametrize("name", sorted(LEARNERS.keys() & ensemble.__all__))
def test_parameters_go_by_position_where_scikit_learns_do(name):
    def by_position(kind):
        parameters = inspect.signature(kind).parameters.values()
        return [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]

    assert by_position(LEARNERS[name]) == by_position(getattr(ensemble, name))


@pytest.mark.parametrize("name", [*LEARNERS, *SAMPLERS])
def test_a_failed_or_interrupted_fit_leaves_the_estimator_unfitted(name, monkeypatch):
    X, y, _ = numeric_table("binary", 40)
    estimator = SAMPLERS[name]() if name in SAMPLERS else make(name, max_trees=2)
    fit = estimator.fit_resample if name in SAMPLERS else estimator.fit

    def interrupt(*arguments):
        raise KeyboardInterrupt

    def assert_unfitted():
        with pytest.raises(NotFittedError):
            check_is_fitted(estimator)
        if name in LEARNERS:
            with pytest.raises(NotFittedError):
                estimator.predict(X)

    fit(X, y)
    with pytest.raises(ValueError, match="inconsistent"):
        fit(X, y[:5])
    assert_unfitted()

    fit(X, y)
    # This is the last step of a fit, when every attribute has been set.
    for package in ("learners", "resampling"):
        monkeypatch.setattr(f"woodlot.{package}.base.emit_warnings", interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(X, y)
    assert_unfitted()


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_resampler_works_in_imbalanced_learns_bagging_and_pipeline(name):
    X, y, _ = numeric_table("binary", 200)
    sampler = SAMPLERS[name](random_state=0)
    bagging = BalancedBaggingClassifier(n_estimators=3, sampler=sampler, random_state=0).fit(X, y)

    assert bagging.score(X, y) > 0.7
    for member in bagging.estimators_:
        assert (
            len(member["sampler"].sample_indices_) == member["classifier"].tree_.n_node_samples[0]
        )
    assert make_pipeline(sampler, make("DecisionTreeClassifier")).fit(X, y).score(X, y) > 0.7


def test_imbalanced_learns_bagging_passes_counts_by_label():
    X, y, _ = numeric_table("binary", 200)
    bagging = BalancedBaggingClassifier(
        n_estimators=2, sampler=woodlot.RandomUnderSampler(), sampling_strategy={"a": 20, "b": 20}
    )
    bagging.fit(X, [["a", "b"][label] for label in y])
    assert [len(member["sampler"].sample_indices_) for member in bagging.estimators_] == [40, 40]


def test_the_library_loads_more_classes_than_the_service_takes(tmp_path):
    labels = np.arange(300).repeat(3)
    tree = woodlot.DecisionTreeClassifier(max_depth=2).fit(labels[:, None], labels)

    woodlot.save(tree, tmp_path / "tree.woodlot")

    assert len(woodlot.load(tmp_path / "tree.woodlot").classes_) == 300
