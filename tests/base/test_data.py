from dataclasses import dataclass, field

import numpy as np

from woodlot import SMOTE
from woodlot.base.arrays import Floats
from woodlot.base.context import FitContext
from woodlot.base.data import PER_ROW, FeatureMatrix, TrainingSet


@dataclass(frozen=True, eq=False)
class WithRowNumbers(TrainingSet):
    numbers: Floats | None = field(default=None, metadata=PER_ROW)


def test_a_new_per_row_field_follows_its_rows_through_a_split_and_a_resampler():
    rows = np.arange(60)
    features = FeatureMatrix(rows[:, None] / 2, np.zeros(1, np.int64))
    data = WithRowNumbers(features, rows // 45, np.ones(60), 2, (0, 1), times=rows, numbers=rows)

    subset = data.take(rows[::2])
    resampled = SMOTE()._resample(subset, FitContext())

    assert subset.numbers.tolist() == rows[::2].tolist()
    assert len(resampled.numbers) == resampled.n_rows > subset.n_rows
    assert resampled.numbers.tolist() == resampled.times.tolist()
    assert (resampled.numbers // 45 == resampled.targets).all()
