import itertools

import pyarrow as pa

from woodlot.schema.readers.formulas import mark_as_text, unmarked


def test_any_text_is_made_safe_and_comes_back():
    texts = ["".join(text) for n in range(6) for text in itertools.product("'=-a ", repeat=n)]
    marked = list(map(mark_as_text, texts))
    unsafe = [text for text in marked if text.lstrip().startswith(("=", "-"))]
    assert {text.strip(" -") for text in unsafe} == {""}
    assert unmarked(pa.chunked_array([marked])).to_pylist() == texts


def test_quoted_labels_and_signed_numbers_are_left_alone():
    texts = ["'-1'", "'+' ", "-1.5", "'tis", "-", "-$5.00", "-1 234,5 €"]
    assert list(map(mark_as_text, texts)) == texts
    assert unmarked(pa.chunked_array([[*texts, None]])).to_pylist() == [*texts, None]


def test_what_a_spreadsheet_would_work_out_is_marked():
    texts = ["-1+1", "-A1", "-USD5", "+1-555-1234", "@SUM(A1)", "-5 kg"]
    assert [mark_as_text(text) for text in texts] == [f"'{text}" for text in texts]
