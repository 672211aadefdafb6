"""Models with a text column: the words that mattered, and every other view of such a model."""

import functools

import numpy as np
import pandas as pd
import pytest

import woodlot
from tests.model.onnx_runtime import assert_agrees
from tests.reviews import review, review_rows
from tests.training.tables import trained
from woodlot.base.errors import InputError
from woodlot.explain.spellings import as_written
from woodlot.model.onnx import to_onnx
from woodlot.text.ngrams import normalised

_LEARNERS = {
    "boosting": {"algorithm": "extreme_boosting", "params": {"n_estimators": 30, "max_depth": 3}},
    "forest": {"algorithm": "random_forest", "params": {"n_estimators": 15}},
    "linear": {"algorithm": "linear"},
    "sampled": {"algorithm": "random_forest", "params": {"n_estimators": 15}, "rotation": "pca"},
}
_HOLDOUT = {"validation": {"method": "holdout"}}


def fit(rows, target, learner="boosting", **fields):
    columns = {name: [row[name] for row in rows] for name in ("review", "price", target)}
    return trained(columns, target=target, **_HOLDOUT | _LEARNERS[learner] | fields).model


@functools.cache
def model_of(target, learner="boosting", **fields):
    return fit(review_rows(), target, learner, **fields)


def explain(model, *texts):
    rows = [{"review": text, "price": 0.1} for text in texts]
    return model.explain(model.schema.encode_rows(rows)[0].values, rows).explanations()


def first_word(explanation):
    first = explanation.words["review"][0]
    return first["word"], np.sign(first["contribution"])


@pytest.mark.parametrize("learner", _LEARNERS)
@pytest.mark.parametrize(
    ("target", "signs"),
    [
        ("returned", {"Broken": 1}),
        ("mood", {"Broken": 1, "LOVELY": 1}),
        ("worth", {"Broken": -1, "LOVELY": 1}),
    ],
)
def test_a_planted_word_comes_first_with_its_sign(learner, target, signs):
    model = model_of(target, learner)
    assert (model.explainer.method == "sampled") == (learner == "sampled")
    for word, sign in signs.items():
        for each in explain(model, *(review(f"{word},", seed=seed) for seed in range(5))):
            assert first_word(each) == (word, sign)
            assert set(each.contributions) == {"review", "price"}
            assert each.baseline + sum(each.contributions.values()) == pytest.approx(each.output)


def test_the_sign_is_for_the_positive_class():
    (each,) = explain(model_of("returned", positive_class="No"), review("broken"))
    assert (each.label, first_word(each)) == ("No", ("broken", -1))


@pytest.mark.parametrize("fields", [{}, {"objective": "gamma"}])
def test_words_that_cancel_out_keep_their_own_signs(fields):
    (each,) = explain(model_of("worth", **fields), review("broken", "lovely"))
    signs = {word["word"]: np.sign(word["contribution"]) for word in each.words["review"][:2]}
    assert signs == {"broken": -1, "lovely": 1}


@pytest.mark.parametrize("learner", _LEARNERS)
def test_the_words_add_up_to_the_contribution_less_that_without_them(learner):
    model, text = model_of("mood", learner), "the broken lamp came with a broken cable"
    values = model.schema.encode_rows([{"review": text, "price": 0.1}])[0].values
    (each,) = explain(model, text)
    values[:, 1:-1] = 0  # All but the review's length and the price.
    output = model.target.classes.index(each.label)
    without = model.explainer.shap_values(values, output, model.background, 1).contributions[0, 0]

    total = sum(word["contribution"] for word in each.words["review"])
    assert total == pytest.approx(each.contributions["review"] - without)


@pytest.mark.parametrize("target", ["worth", "returned"])
def test_in_a_linear_model_a_word_gets_its_own_term(target):
    model, text = model_of(target, "linear"), "lovely lamp but broken box"
    values = model.schema.encode_rows([{"review": text, "price": 0.1}])[0].values
    words, parts = model.schema.encoders[0].word_scores(text)
    outputs = model.explain(values - np.pad(parts, [(0, 0), (0, 1)])).outputs
    (each,) = explain(model, text)

    found = {word["word"]: word["contribution"] for word in each.words["review"]}
    assert found == pytest.approx(dict(zip(words, each.output - outputs, strict=True)))


@pytest.mark.parametrize(("target", "signs"), [("worth", [-1, 1]), ("mood", [1, 1])])
def test_a_planted_word_is_found_in_a_script_without_spaces(target, signs):
    model = fit(review_rows(bad="破损", good="非常满意", unspaced=True), target)
    for planted, sign in zip(["破损", "非常满意"], signs, strict=True):
        for each in explain(model, *(review(planted, seed=i, unspaced=True) for i in range(5))):
            assert first_word(each) == (planted, sign)


def test_a_row_gets_the_same_words_alone_and_any_cell_is_explained():
    model = model_of("mood")
    texts = [None, "", "NA", "...", 7, "broken " * 50_000, *(review(seed=i) for i in range(70))]
    together = explain(model, *texts)

    assert [each.words for each in together[:4]] == [{"review": []}] * 4
    assert [word["word"] for word in together[5].words["review"]] == ["broken"]
    for row in (0, 3, 4, 6, 75):
        assert explain(model, texts[row]) == [together[row]]


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("Unbroken, BROKEN, broken", "BROKEN"),
        ("Die große Straße", "Straße"),
        ("ﬁne Cafe\u0301!", "Cafe\u0301"),
        ("新しいｶﾞﾗｽです", "ｶﾞﾗｽ"),
        ("อากาศน้ำท่วม", "น้ำ"),
        ("a \u1112\u1161\u11ab b", "\u1112\u1161\u11ab"),
        ("a Soft\u00adware b", "Soft\u00adware"),
    ],
)
def test_a_word_is_spelled_as_in_its_cell(text, written):
    assert as_written([normalised(written).replace("\u00ad", "")], text) == [written]


def test_the_library_gives_words_and_short_reasons(tmp_path):
    frame = pd.DataFrame(review_rows())
    forest = woodlot.RandomForestRegressor(n_estimators=10)
    woodlot.save(forest.fit(frame[["review", "price"]], frame["worth"]), tmp_path / "model")
    model, text = woodlot.load(tmp_path / "model"), "Lovely lamp. " * 30
    rows = [{"Review": text, "price": -1}]

    assert model.explain(rows) == model.explain(pd.DataFrame(rows))
    assert first_word(model.explain(rows)[0]) == ("Lovely", 1)
    assert model.reasons(rows)[0][0]["value"] == f"{text[:199]}…"


def test_importances_and_trees_name_the_column():
    model = model_of("mood")
    kinds = model.importance_kinds()
    for ranked in (model.importances(), kinds["impurity"], kinds["permutation"]["columns"]):
        assert list(ranked) == ["review", "price"]
    rules = "".join(model.tree(number).as_rules() for number in range(model.n_trees))
    assert "if review (text score for glad) > " in rules


def test_free_text_has_no_partial_dependence():
    model = model_of("worth")
    assert model.effects("price")["values"]
    with pytest.raises(InputError, match=r"'review' is free text.*`explain`"):
        model.effects("review")


@functools.cache
def repeated_names():
    """Reviews that are short and recur, so that they are categories too."""
    short = [row | {"review": " ".join(row["review"].split()[:4])} for row in review_rows(150)]
    return [row | {"price": at * 7 % 11 / 10} for at, row in enumerate(short * 4)]


def test_the_partial_dependence_of_names_includes_their_text_features():
    rows = repeated_names()
    model = fit(rows, "worth", "linear")
    assert (model.schema.columns[0].type, len(model.schema.columns[0].categories) > 60) == (
        "text",
        True,
    )
    curve = model.effects("review")
    for value, mean in list(zip(curve["values"], curve["means"], strict=True))[::10]:
        features = model.schema.encode_rows([row | {"review": value} for row in rows])[0]
        assert mean == pytest.approx(np.mean(model.score(features).predictions), abs=0.02)


@pytest.mark.parametrize("learner", _LEARNERS)
def test_onnx_refuses_a_model_that_reads_words(learner):
    with pytest.raises(InputError, match=r"words of 'review'.*`types`.*`ignore`"):
        to_onnx(model_of("worth", learner))


@pytest.mark.parametrize("make_rows", [review_rows, repeated_names])
@pytest.mark.parametrize("algorithm", ["decision_tree", "bagging"])
def test_onnx_exports_a_model_that_does_not_use_its_text(make_rows, algorithm):
    rows = [row | {"dear": row["price"] > 0.45} for row in make_rows()]
    model = fit(rows, "dear", algorithm=algorithm, params={}, features=["review", "price"])
    assert model.schema.text_names == ["review"]
    assert_agrees(model, [*rows[:20], {"review": None, "price": 1}, {"review": "new", "price": 0}])
