import pyarrow as pa
import pytest

from woodlot.schema.cells import DistinctCells, cell_texts, json_column


@pytest.mark.parametrize("indices", [[3, None, 1, 0, 2, 3], [None, None], []])
def test_a_dictionary_column_has_the_cells_of_its_decoded_values(indices):
    dictionary = pa.array(["a", None, "b", "a", "unused"])
    encoded = pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), dictionary)
    found = DistinctCells.of(pa.chunked_array([encoded]))
    expected = DistinctCells.of(pa.chunked_array([encoded.dictionary_decode()]))
    assert found.values.equals(expected.values)
    assert found.index_of_row.tolist() == expected.index_of_row.tolist()


@pytest.mark.parametrize("integer", [2**53 - 1, 2**53, -(2**53), 2**53 + 1, 2**64])
def test_a_long_json_integer_keeps_its_digits_beside_a_float(integer):
    texts = cell_texts(pa.chunked_array([json_column([integer, 0.5])]))
    assert texts.to_pylist() == [str(integer), "0.5"]
