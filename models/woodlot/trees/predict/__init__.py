"""Tree traversal for prediction. `Traverser` chooses among four algorithms.

`row_wise.py` follows each row's own path. `split_wise.py` applies every split to a block of rows,
which `row_masks.py` turns into bit masks. `two_stage.py` starts split-wise and ends row-wise.
`fixed_point.py` is split-wise, with faster sums for rounded leaves. The side that a row takes is
unpredictable, so none branches on it. All read `cells.py` and write `outputs.py`.
"""

from woodlot.trees.predict.traverser import Traverser

__all__ = ["Traverser"]
