"""Pairwise distances that a rule asks about more than once."""

from collections.abc import Callable, Iterator
from threading import Lock

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels import neighbours
from fedsiege.updates.backends.kernels.blocks import Distances, matrix
from fedsiege.updates.backends.protocol import Visitor
from fedsiege.updates.members import Members, Metric, krum_neighbours


class Pairs:
    """The distances within each group. One group's are kept; many groups' would not fit."""

    def __init__(self, members: Members, metric: Metric) -> None:
        self.members, self.metric = members, metric
        self._kept: list[Distances] = []

    def prepare(self) -> None:
        """Compute now whatever can be kept."""
        if self.members.groups == 1 and not self._kept:
            self.members.map_distances(self._kept.append, self.metric)

    def visit(self, visitor: Visitor) -> None:
        """`Members.map_distances`, for a primitive that does not write to the block."""
        self.prepare()
        if self._kept:
            visitor(self._kept[0])
        else:
            self.members.map_distances(visitor, self.metric)

    def each_matrix(self, use: Callable[[int, slice, ndarray], object], wanted: ndarray) -> None:
        """Call `use(group, its members, their n x n distances)` for each wanted group.

        Calls come one at a time, in no fixed order, and must not write to the distances.
        """
        lock = Lock()

        def hand_over(block: Distances) -> None:
            for found in squares_in(block, wanted):
                with lock:
                    use(*found)

        self.visit(hand_over)

    def krum_and_nearest(self, f: ndarray) -> tuple[ndarray, ndarray]:
        """Each member's Krum score, and its distance to the nearest other."""
        return self._krum_and_nearest(f, lambda _: None)

    def both_krums_and_nearest(self, f: ndarray) -> tuple[ndarray, ndarray, ndarray]:
        """Of cosine distances: the Euclidean Krum scores, then `krum_and_nearest`, in one pass."""
        members = self.members
        scores, norms = np.zeros(len(members)), members.norms()
        counts = krum_neighbours(members.sizes, f)

        def fill(cosines: Distances) -> None:
            squares = np.empty_like(cosines.values)
            neighbours.law_of_cosines(cosines, norms, squares)
            members.fill_nearest_sums(cosines._replace(values=squares), counts, scores)

        return scores, *self._krum_and_nearest(f, fill)

    def _krum_and_nearest(self, f: ndarray, also: Visitor) -> tuple[ndarray, ndarray]:
        members = self.members
        counts = krum_neighbours(members.sizes, f)
        scores, nearest = np.zeros((2, len(members)))

        def fill(block: Distances) -> None:
            members.fill_nearest_sums(block, counts, scores)
            neighbours.fill_nearest(block, nearest)
            also(block)

        self.visit(fill)
        return scores, nearest


def squares_in(block: Distances, wanted: ndarray) -> Iterator[tuple[int, slice, ndarray]]:
    """Each wanted group of a block, its members, and their distances with a line for each."""
    for k in np.flatnonzero(wanted[block.groups()]).tolist():
        yield block.first + k, slice(*block.offsets[k : k + 2]), matrix(block, k)
