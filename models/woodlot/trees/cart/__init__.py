"""The CART grower: one whole tree on one thread, for single trees, forests and AdaBoost.

Start at `growth.py`, which has the loop over nodes, and `splitting.py`, which splits one.
"""

from woodlot.trees.cart.grower import CartGrower
from woodlot.trees.cart.state import ENTROPY, GINI, SQUARED_ERROR, CartParams

__all__ = ["ENTROPY", "GINI", "SQUARED_ERROR", "CartGrower", "CartParams"]
