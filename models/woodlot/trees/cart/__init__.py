"""The CART grower, for single trees, forests, AdaBoost and classic gradient boosting.

One thread grows one whole tree. Start reading at `grower.py`, which loops over the nodes, and
`splitting.py`, which finds one node's split. Splits are evaluated in two ways: `histograms.py`
tries every threshold of one feature, and `feature_blocks.py` one threshold on each of 16 features.
"""

from woodlot.trees.cart.grower import CartGrower
from woodlot.trees.cart.state import ENTROPY, GINI, SQUARED_ERROR, CartParams

__all__ = ["ENTROPY", "GINI", "SQUARED_ERROR", "CartGrower", "CartParams"]
