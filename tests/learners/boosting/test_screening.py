"""On a wide table, most members of `auto` read only the features that earlier ones use most."""

import math
from dataclasses import replace

import numpy as np
import pytest

from tests.learners.boosting.blends import data_for, every_member
from woodlot import AutoClassifier
from woodlot.base.context import FitContext
from woodlot.learners.boosting.forest_member import ForestMember
from woodlot.learners.boosting.members import BoostedMember
from woodlot.learners.boosting.second_order import Preset
from woodlot.objectives.classification import MulticlassLogLoss

WIDE = np.random.default_rng(0).normal(size=(500, 160))


@pytest.mark.parametrize(
    "member",
    [
        BoostedMember(Preset(), n_rounds=5),
        BoostedMember(Preset(has_vector_leaves=True), n_rounds=5),
        ForestMember(intercepts=np.zeros(3)),
    ],
)
def test_a_screened_member_equals_one_that_was_given_only_its_features(member):
    data, kept = data_for("multiclass")[0], np.array([1, 2, 3])
    narrow = replace(data, features=data.features.only(kept))
    assert narrow.features.category_counts.any()
    screened = replace(member, max_features=3, importances=np.array([1, 4, 3, 5, 2, 0]))

    def scores(member, data):
        [model] = member.refit(MulticlassLogLoss(3), data, None, FitContext()).models
        return model.raw_scores(data.features.values)

    assert np.array_equal(scores(screened, data), scores(member, narrow))


def test_every_member_finds_the_features_that_matter():
    y = WIDE[:, 155] + WIDE[:, 158] > 0
    with every_member():
        learner = AutoClassifier(random_state=0).fit(WIDE[:300], y[:300])
    assert [each["name"] for each in learner.choices_][:3] == ["coarse", "shallow", "medium"]
    assert len(learner.choices_) == 7
    assert all(each["held_out_loss"] < 0.5 for each in learner.choices_)
    assert set(learner.feature_importances_.argsort()[-2:]) == {155, 158}
    assert learner.score(WIDE[300:], y[300:]) > 0.9


def test_screening_does_not_make_noise_look_like_signal():
    """Features that were chosen on a fold's validation rows too would predict those rows."""
    X = np.random.default_rng(1).normal(size=(80, 200))
    with every_member():
        learner = AutoClassifier(random_state=0).fit(X, np.arange(80) % 2)
    assert min(each["held_out_loss"] for each in learner.choices_) > 0.9 * math.log(2)
