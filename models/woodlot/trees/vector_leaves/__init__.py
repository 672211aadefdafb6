"""Multiclass boosting with one tree a round, whose leaves hold a value for each class.

Each round projects the rows' gradients on one random direction among the classes, as SketchBoost
does (Iosipoi and Vakhrushev 2022). The ordinary grower finds a tree's splits from that projection.
Then each leaf takes a Newton step for every class.

`grower.py` runs the rounds, and `kernels.py` has their loops.
"""
