"""Hard and soft voting, and averaging, against scikit-learn."""

import numpy as np
import pytest
from sklearn import ensemble, tree
from sklearn.model_selection import GridSearchCV

from tests.learners.factories import make
from tests.tables import numeric_table, outputs
from woodlot import InputError, LinearClassifier, VotingClassifier, VotingRegressor


def members(suffix="Classifier"):
    return [
        ("tree", make(f"DecisionTree{suffix}", max_depth=3)),
        ("forest", make(f"RandomForest{suffix}", 5)),
        ("linear", make(f"Linear{suffix}")),
    ]


@pytest.mark.parametrize("weights", [None, [1, 2, 3], [0.5, 0, 2]], ids=str)
@pytest.mark.parametrize("voting", ["soft", "hard"])
def test_votes_as_scikit_learn_does(voting, weights):
    X, y, _ = numeric_table("multiclass")
    ours = VotingClassifier(estimators=members(), voting=voting, weights=weights).fit(X, y)
    oracle = ensemble.VotingClassifier(members(), voting=voting, weights=weights).fit(X, y)
    assert np.array_equal(ours.predict(X), oracle.predict(X))
    if voting == "soft":
        assert ours.predict_proba(X) == pytest.approx(oracle.predict_proba(X))
    else:
        vote_fractions = np.average(np.eye(3)[oracle.transform(X)], axis=1, weights=weights)
        assert ours.predict_proba(X) == pytest.approx(vote_fractions)


def test_averages_as_scikit_learn_does():
    X, y, weights = numeric_table("regression")
    settings = {"estimators": members("Regressor"), "weights": [3, 1, 2]}
    ours, oracle = VotingRegressor(**settings), ensemble.VotingRegressor(**settings)
    for model in (ours, oracle):
        model.set_params(forest="drop").fit(X, y, sample_weight=weights)
    assert outputs(ours, X) == pytest.approx(oracle.predict(X))


@pytest.mark.parametrize("named", [True, False])
def test_a_grid_search_reaches_into_the_members(named):
    X, y, _ = numeric_table("binary")
    pair = ("tree", make("DecisionTreeClassifier"))
    name = "tree__min_samples_leaf" if named else "0__min_samples_leaf"
    vote = VotingClassifier(estimators=[pair if named else pair[1]])
    assert GridSearchCV(vote, {name: [150, 10]}, cv=2).fit(X, y).best_params_ == {name: 10}
    assert vote.get_params()[name] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"estimators": [("a", tree.DecisionTreeClassifier())]}, r"\[0\] must be one of Woodlot's"),
        ({"estimators": members("Regressor")}, "must be a classifier"),
        ({"estimators": [("a", LinearClassifier())] * 2}, "name 'a' is taken"),
        ({"estimators": [("a", "drop")]}, "is dropped"),
        ({"estimators": []}, "not empty"),
        ({"weights": [1, 2]}, "2 entries, but there are 3"),
        ({"weights": [0, 0, 0]}, "no member with any weight"),
    ],
)
def test_invalid_parameters_are_refused(settings, message):
    X, y, _ = numeric_table("binary")
    with pytest.raises(InputError, match=message):
        VotingClassifier(**settings).fit(X, y)
