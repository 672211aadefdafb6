"""Explicit class costs, which the service must not override with a threshold of its own."""

import pytest

from woodlot import (
    AdaBoostClassifier,
    BaggingClassifier,
    BalancedRandomForestClassifier,
    CostSensitiveAdaBoostClassifier,
    DecisionTreeClassifier,
    ExtremeBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)

COSTLY_TREE = DecisionTreeClassifier(class_weight={"yes": 5})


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
        (AdaBoostClassifier(COSTLY_TREE), True),
        (VotingClassifier(), False),
        (VotingClassifier([RandomForestClassifier(), BaggingClassifier(COSTLY_TREE)]), True),
        (StackingClassifier(final_estimator=COSTLY_TREE), True),
    ],
    ids=str,
)
def test_only_explicit_unequal_factors_are_costs(learner, expected):
    assert learner._has_class_costs(n_classes=2) is expected


def test_a_class_that_is_omitted_has_a_cost_of_one():
    assert RandomForestClassifier(class_weight={"a": 5, "b": 5})._has_class_costs(n_classes=3)
