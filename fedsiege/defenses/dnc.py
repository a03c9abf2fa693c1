"""Divide-and-conquer (Shejwalkar and Houmansadr, NDSS 2021)."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat

from fedsiege.core.options import Count
from fedsiege.core.ranges import Range, Ranges
from fedsiege.protocol.defense import Context, Selector, Verdict
from fedsiege.updates.filtering import top_squares
from fedsiege.updates.members import Members
from fedsiege.updates.statistics import against_mean


class DivideAndConquer(Selector):
    """Drop the rows that lie farthest along the top singular vector of some random coordinates."""

    source = "Shejwalkar and Houmansadr 2021"
    checked = "paper"
    weakness = "outliers in several directions, or only in coordinates that were not drawn"
    search_ranges: ClassVar[Ranges] = {"iterations": Range(1, 5), "factor": Range(0.5, 2)}

    coordinates: Count = 10_000
    """How many coordinates of a row to draw."""
    iterations: Count = 1
    """How many draws. A row must pass them all."""
    factor: PositiveFloat = 1.0
    """Each draw drops this many times f rows, and keeps at least one."""

    def weigh(self, members: Members, context: Context) -> Verdict:
        kept = np.ones(len(members), bool)
        keep = np.maximum(members.sizes - (self.factor * context.f).astype(int), 1)
        if (keep >= members.sizes).all():
            return Verdict(kept)
        scores = np.zeros(len(members))
        for sample in self._samples(members, context):
            squares = top_squares(sample)
            kept &= members.lowest(squares, keep)
            scores = np.maximum(scores, against_mean(members, squares))
        return Verdict(kept, scores=scores)

    def _samples(self, members: Members, context: Context) -> Iterator[Members]:
        """The members at each draw of coordinates. Short rows need no draw."""
        if members.width <= self.coordinates:
            yield members
            return
        for _ in range(self.iterations):
            drawn = context.rng.choice(members.width, self.coordinates, replace=False)
            yield members.at_columns(np.sort(drawn))
