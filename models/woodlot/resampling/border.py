"""SMOTE that spends its new rows where the classes meet.

Borderline-SMOTE is by Han, Wang and Mao (2005), and ADASYN by He, Bai, Garcia and Li (2008).
A class that meets no other grows as under plain SMOTE, with a warning.
"""

from typing import Annotated, ClassVar, Literal

import numpy as np

from woodlot.base.arrays import Integers
from woodlot.parameters import Count, about
from woodlot.resampling.neighbourhood import Neighbourhood
from woodlot.resampling.smote import SMOTE, Interpolator
from woodlot.resampling.strategy import apportion


class BorderlineSMOTE(SMOTE):
    """Starts only from rows whose nearest are at least half, but not all, of other classes."""

    m_neighbors: Annotated[
        Count, about("How many nearest rows, of any class, decide whether a row is on the border.")
    ] = 10
    kind: Annotated[
        Literal["borderline-1", "borderline-2"],
        about(
            "'borderline-1' heads for neighbours in the row's own class. 'borderline-2' heads for "
            "those of any class, but at most halfway to another's."
        ),
    ] = "borderline-1"

    def _starts(
        self, around: Neighbourhood, rows: Integers, count: int, random: np.random.Generator
    ) -> Integers:
        foreign = around.are_foreign(
            rows, around.in_any_class(rows, self.m_neighbors, "m_neighbors")
        )
        border = rows[(foreign.mean(axis=1) >= 0.5) & ~foreign.all(axis=1)]
        if len(border) == 0:
            _warn_of_no_border(around, rows)
        return random.choice(border if len(border) else rows, count)

    def _partners(self, around: Neighbourhood, starts: Integers, neighbours: Integers) -> Integers:
        if self.kind == "borderline-1":
            return neighbours
        return around.in_any_class(starts, self.k_neighbors, "k_neighbors")


class ADASYN(Interpolator):
    """Starts from each row in proportion to how many of its nearest rows are of other classes."""

    n_neighbors: Annotated[
        Count, about("How many nearest rows rate a row's difficulty, and how many it may head for.")
    ] = 5

    _k_parameter: ClassVar[str] = "n_neighbors"

    def _starts(
        self, around: Neighbourhood, rows: Integers, count: int, random: np.random.Generator
    ) -> Integers:
        neighbours = around.in_any_class(rows, self.n_neighbors, "n_neighbors")
        difficulty = around.are_foreign(rows, neighbours).sum(axis=1)
        if not difficulty.any():
            _warn_of_no_border(around, rows)
            return random.choice(rows, count)
        return np.repeat(rows, apportion(count, difficulty))


def _warn_of_no_border(around: Neighbourhood, rows: Integers) -> None:
    around.context.warn(
        "no_borderline_rows",
        f"no row of class {around.label(rows)!r} lay on a border with another class, so its new "
        "rows started from all of its rows, as in plain SMOTE",
    )
