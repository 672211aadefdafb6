"""What all classifiers share: the `positive_class` parameter, and detection of class costs."""

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.learners.factories import NAMES, make
from woodlot import (
    AdaBoostClassifier,
    BaggingClassifier,
    BalancedRandomForestClassifier,
    CostSensitiveAdaBoostClassifier,
    DecisionTreeClassifier,
    ExtremeBoostingClassifier,
    InputError,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from woodlot.training.builders import build_learner, resolved_params
from woodlot.training.catalogue import describe_catalogue

LOANS = pd.DataFrame({"rate": np.linspace(0, 1, 200)})
OUTCOMES = np.where(LOANS["rate"] > 0.75, "bad", "good")  # The rare label sorts first.
FIRST_AND_LAST = LOANS.iloc[[0, -1]]
TREE_WITH_COSTS = DecisionTreeClassifier(class_weight={"yes": 5})


def booster(**settings):
    return ExtremeBoostingClassifier(n_estimators=20, learning_rate=0.3, **settings)


def test_a_monotone_constraint_applies_to_the_positive_class():
    model = booster(monotone_constraints={"rate": 1}, positive_class="bad").fit(LOANS, OUTCOMES)
    assert model.classes_.tolist() == ["bad", "good"]
    assert model.predict(FIRST_AND_LAST).tolist() == ["good", "bad"]
    assert model.predict_proba(FIRST_AND_LAST)[1, 0] > 0.9
    model.set_params(positive_class="good").fit(LOANS, OUTCOMES)
    assert model.predict(FIRST_AND_LAST).tolist() == ["good", "good"]


@pytest.mark.parametrize("label", ["bad", "good"])
def test_scale_pos_weight_applies_to_the_positive_class(label):
    models = booster(scale_pos_weight=4, positive_class=label), booster(class_weight={label: 4})
    assert np.array_equal(*(each.fit(LOANS, OUTCOMES).predict_proba(LOANS) for each in models))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (booster(monotone_constraints={"rate": 1}), "monotone_constraints"),
        (booster(monotone_constraints=np.array([-1])), "monotone_constraints"),
        (booster(scale_pos_weight=3), "scale_pos_weight"),
        (booster(base_score=0.2), "base_score"),
        (CostSensitiveAdaBoostClassifier(costs=3), "costs"),
        (woodlot.BaggingClassifier(booster(scale_pos_weight=3), 2), "scale_pos_weight"),
        (woodlot.VotingClassifier([booster(), booster(base_score=0.2)]), "base_score"),
    ],
)
def test_positive_class_is_required_only_if_the_rare_label_sorts_first(model, name):
    with pytest.raises(InputError, match=f"{name} is about .* set positive_class='bad' or"):
        model.fit(LOANS, OUTCOMES)
    for unambiguous_labels in (OUTCOMES == "good", np.where(OUTCOMES == "bad", "late", "in time")):
        model.fit(LOANS, unambiguous_labels)


def test_positive_class_is_not_required_if_nothing_depends_on_it():
    model = booster(monotone_constraints={"rate": 0}, base_score=0.5, class_weight={"bad": 2})
    assert model.fit(LOANS, OUTCOMES).score(LOANS, OUTCOMES) == 1


@pytest.mark.parametrize(("outer", "inner"), [("bad", None), (None, "bad"), ("bad", "bad")])
def test_nested_estimators_share_one_positive_class(outer, inner):
    member = booster(monotone_constraints={"rate": 1}, positive_class=inner)
    vote = woodlot.VotingClassifier([member], positive_class=outer).fit(LOANS, OUTCOMES)
    assert vote.predict(FIRST_AND_LAST).tolist() == ["good", "bad"]


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (booster(positive_class="late"), OUTCOMES, "no class 'late'"),
        (booster(positive_class=1), np.arange(200) % 3, "for two classes"),
        (booster(positive_class=["bad"]), OUTCOMES, "'positive_class' must be"),
        (
            woodlot.VotingClassifier([booster(positive_class="good")], positive_class="bad"),
            OUTCOMES,
            "differs between nested",
        ),
    ],
)
def test_a_wrong_positive_class_is_explained(model, labels, message):
    with pytest.raises(InputError, match=message):
        model.fit(LOANS, labels)


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("Classifier")])
def test_positive_class_alone_changes_no_probability(name):
    models = (make(name, max_trees=3, positive_class=label) for label in ("bad", None))
    assert np.array_equal(*(each.fit(LOANS, OUTCOMES).predict_proba(LOANS) for each in models))


def test_positive_class_is_not_among_a_requests_params():
    assert "positive_class" not in describe_catalogue().model_dump_json()
    assert "positive_class" not in resolved_params("random_forest", {}, "binary")
    with pytest.raises(InputError, match="a field of the request itself"):
        build_learner("random_forest", {"positive_class": "bad"}, "binary")


@pytest.mark.parametrize(
    ("learner", "expected"),
    [
        (RandomForestClassifier(), False),
        (RandomForestClassifier(class_weight="balanced"), False),
        (RandomForestClassifier(class_weight={"yes": 1}), False),
        (RandomForestClassifier(class_weight={"yes": 5, "no": 5}), False),
        (RandomForestClassifier(class_weight={"yes": 5}), True),
        (BalancedRandomForestClassifier(), False),
        (ExtremeBoostingClassifier(), False),
        (ExtremeBoostingClassifier(scale_pos_weight=3), True),
        (ExtremeBoostingClassifier(class_weight={"yes": 5, "no": 2}), True),
        (CostSensitiveAdaBoostClassifier(), False),
        (CostSensitiveAdaBoostClassifier(costs=1.0), False),
        (CostSensitiveAdaBoostClassifier(costs=4), True),
        (CostSensitiveAdaBoostClassifier(costs={"yes": 4}), True),
        (AdaBoostClassifier(TREE_WITH_COSTS), True),
        (VotingClassifier(), False),
        (VotingClassifier([RandomForestClassifier(), BaggingClassifier(TREE_WITH_COSTS)]), True),
        (StackingClassifier(final_estimator=TREE_WITH_COSTS), True),
    ],
    ids=str,
)
def test_only_explicit_unequal_factors_are_costs(learner, expected):
    """The service must not override such costs with a tuned threshold."""
    assert learner._has_class_costs(n_classes=2) is expected


def test_a_class_that_is_omitted_has_a_cost_of_one():
    assert RandomForestClassifier(class_weight={"a": 5, "b": 5})._has_class_costs(n_classes=3)
