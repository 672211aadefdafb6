import itertools

import pyarrow as pa

from woodlot.schema.readers.formulas import mark_as_text, unmarked


def test_any_text_is_made_safe_and_comes_back():
    texts = ["".join(text) for n in range(6) for text in itertools.product("'=-a ", repeat=n)]
    marked = list(map(mark_as_text, texts))
    assert not any(text.lstrip().startswith(("=", "-")) for text in marked)
    assert unmarked(pa.chunked_array([marked])).to_pylist() == texts


def test_quoted_labels_and_signed_numbers_are_left_alone():
    texts = ["'-1'", "'+' ", "-1.5", "'tis"]
    assert list(map(mark_as_text, texts)) == texts
    assert unmarked(pa.chunked_array([[*texts, None]])).to_pylist() == [*texts, None]
