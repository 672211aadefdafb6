"""Data frames with text, through estimators, resamplers and archives."""

import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pytest

import woodlot
from tests.reviews import BLAME, PRAISE, reviews
from woodlot.base.errors import InputError
from woodlot.model import archive

FRAME, NEW = pd.DataFrame(reviews(300)), pd.DataFrame(reviews(200, seed=1))
LIKED, NEW_LIKED = FRAME.pop("liked"), NEW.pop("liked")


def tree(**params):
    return woodlot.DecisionTreeClassifier(max_depth=2, random_state=0, **params)


def unzipped(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as file:
        for name, content in files.items():
            file.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "model.zip"
    learner = tree().fit(FRAME, LIKED)
    woodlot.save(learner, path)
    return learner, path


@pytest.mark.parametrize(
    "learner",
    [
        woodlot.ExtremeBoostingClassifier(n_estimators=10, random_state=0),
        woodlot.BaggingClassifier(tree(), n_estimators=3, random_state=0),
    ],
)
def test_text_may_be_the_only_column(learner):
    assert learner.fit(FRAME[["review"]], LIKED).score(NEW[["review"]], NEW_LIKED) > 0.78


def test_twenty_rows_are_enough_for_a_plain_signal():
    frame = pd.DataFrame(reviews(20))[["review"]]
    is_late = np.arange(20) % 2 == 0
    frame["review"] += np.where(is_late, " it arrived very late", " delivered right on time")
    new = pd.DataFrame({"review": ["my parcel arrived very late", "all delivered right on time"]})
    assert tree().fit(frame, is_late).predict(new).tolist() == [True, False]


def test_scores_estimate_rates_when_there_is_an_exposure():
    rng = np.random.default_rng(0)
    years, rates = rng.uniform(0.1, 10, 300), np.where(LIKED == "yes", 1, 5)
    learner = woodlot.DecisionTreeRegressor(max_depth=1, random_state=0)
    predicted = learner.fit(FRAME, rng.poisson(rates * years), exposure=years).predict(
        NEW, exposure=1
    )
    assert predicted[NEW_LIKED == "no"].mean() > 1.7 * predicted[NEW_LIKED == "yes"].mean()


def test_objectives_are_compared_on_the_features_that_the_learner_gets():
    class Recording(woodlot.DecisionTreeRegressor):
        def _choose_objective(self, data, context):
            self.compared = data.features.values
            return super()._choose_objective(data, context)

        def _learn(self, data, context):
            self.learnt = data.features.values
            return super()._learn(data, context)

    learner = Recording(max_depth=1).fit(FRAME, np.where(LIKED == "yes", 1.0, 5.0))
    np.testing.assert_array_equal(learner.compared, learner.learnt)


def test_a_row_gets_the_same_features_in_every_form(saved):
    learner, path = saved
    schema = archive.from_bytes(path.read_bytes()).schema
    cells = [*NEW["review"][:70], None, "  ", "...", " Très SUPERB 很好 ", "lovely " * 2000]
    rows = [{"review": cell, "price": 1.0} for cell in cells]
    expected = pickle.loads(pickle.dumps(learner))._schema.encode(pl.DataFrame(rows))[0].values

    np.testing.assert_array_equal(schema.encode_rows(rows)[0].values, expected)
    alone = [schema.encode_rows([row])[0].values[0] for row in rows]
    np.testing.assert_array_equal(alone, expected)
    assert np.isnan(expected[70:72, :-1]).all()


def test_a_text_cut_inside_an_emoji_scores_in_a_batch_as_it_does_alone(saved):
    model, row = woodlot.load(saved[1]), {"review": "so flimsy \ud83d", "price": 0}
    assert (model.predict_proba([row] * 100) == model.predict_proba([row])).all()


def test_an_unseen_spelling_scores_like_its_neighbour(saved):
    rows = [{"review": text, "price": 0} for text in ("so reliabel", "USELES thing, brokenn")]
    assert woodlot.load(saved[1]).predict(rows).tolist() == ["yes", "no"]


def test_an_archive_holds_no_words(saved):
    assert not any(word.encode() in saved[1].read_bytes() for word in PRAISE + BLAME)


def test_a_resampler_copies_whole_texts():
    frame, labels = woodlot.SMOTE(random_state=0).fit_resample(FRAME, LIKED)
    assert len(frame) > len(FRAME)
    assert set(frame["review"][labels == "no"]) == set(FRAME["review"][LIKED == "no"])


@pytest.mark.parametrize(
    ("part", "damage"),
    [
        ("buckets", lambda array: array[::-1]),
        ("buckets", lambda array: array + np.int32(2**21)),
        ("buckets", lambda array: array.astype(np.float32)),
        ("idf", lambda array: array[:-1]),
        ("idf", lambda array: array * 0),
        ("coefficients", lambda array: array[1:]),
        ("coefficients", lambda array: array[:, 1:]),
        ("coefficients", lambda array: array * np.float32("nan")),
        ("states", None),
    ],
)
def test_a_damaged_text_model_is_refused(saved, part, damage):
    files = unzipped(saved[1])
    manifest = json.loads(files["manifest.json"])
    state = manifest.pop("states")["review"]
    if damage is None:
        files["manifest.json"] = json.dumps(manifest)
    else:
        name = (state | state["vocabulary"])[part]["array"]
        np.save(buffer := io.BytesIO(), damage(np.load(io.BytesIO(files[name]))))
        files[name] = buffer.getvalue()

    with pytest.raises(InputError, match=r"n-grams of a text column|nothing was learnt"):
        archive.from_bytes(zipped(files))


@pytest.mark.parametrize(
    ("index", "fields"), [(0, {"categories": ["a"], "ordered": True}), (1, {"state": {}})]
)
def test_a_column_that_training_cannot_give_is_refused(saved, index, fields):
    files = unzipped(saved[1])
    manifest = json.loads(files["manifest.json"])
    manifest["schema"]["columns"][index] |= fields

    with pytest.raises(InputError, match=r"categories of 'review'|'price' has a state"):
        archive.from_bytes(zipped(files | {"manifest.json": json.dumps(manifest)}))
