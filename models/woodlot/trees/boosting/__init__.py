"""The boosting grower: second-order trees, grown a batch of nodes at a time on all threads.

Gradients and hessians are rounded to integers, so their sums do not depend on the order of
adding. That makes a tree the same on any number of threads, and lets a node's histogram be its
parent's minus its sibling's, exactly.

Start at `grower.py`, which has the steps of one tree. `hist.py`, `approx.py` and `exact.py` are the
tree methods, and `in_kernel.py` is `hist` with those steps compiled. `rows.py` holds the rows in
memory, and `block_rows.py` on disk or on a cluster.
"""
