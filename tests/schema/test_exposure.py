"""Reading the exposures of rows to be scored."""

import pytest

from woodlot.base.errors import InputError
from woodlot.io import read_rows
from woodlot.schema import Column, Schema


@pytest.mark.parametrize("cell", ["long", ">5"])
def test_only_a_feature_is_advised_to_be_left_empty(cell):
    schema = Schema.of_array(1).with_exposure(Column(name="years", type="number"))
    for encode in (schema.encode_rows, lambda rows: schema.encode(read_rows(rows))):
        with pytest.raises(InputError, match=r"'years'.*; correct it$"):
            encode([{"x0": 1, "years": cell}])
        with pytest.raises(InputError, match=r"'x0'.*leave it empty"):
            encode([{"x0": cell, "years": 1}])
