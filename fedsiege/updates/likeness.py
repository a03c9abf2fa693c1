"""Members that resemble one another."""

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels.likeness import fill_offsets, fill_votes
from fedsiege.updates.members import Members, krum_neighbours, ratio
from fedsiege.updates.pairs import Pairs

# A cosine distance below this may be rounding.
_ROUNDING = 1e-5
_SMALLEST_CORE = 6


class Likeness:
    """From 1, for two members with one direction, to 0 at their group's usual cosine distance.

    That is the median of the members' mean distances to the neighbours that Krum counts.
    """

    def __init__(self, members: Members, f: ndarray) -> None:
        self._pairs, self._f = Pairs(members, "cosine"), f
        sums, nearest = self._pairs.krum_and_nearest(f)
        usual = members.median_of(sums) / krum_neighbours(members.sizes, f)
        self._usual = usual * (usual > _ROUNDING)
        self.closest = 1 - ratio(nearest, members.spread(self._usual))
        """Each member's likeness to the nearest other. It is negative beyond the usual distance."""

    def votes(
        self, lengths: ndarray, trust: ndarray, scores: ndarray, copy: float
    ) -> tuple[ndarray, ndarray]:
        """Each member's share of a vote, and whether it votes at all.

        K is the likeness of two members, times the ratio of the shorter length to the longer. From
        the highest score down, up to f members lose their vote for having K above `copy` with a
        voter whose score is no higher. Shares start at 1, and three times each v_i is divided by
        v_i plus the sum of K_ij trust_j v_j over the other voters.
        """
        shares, voters = np.ones(len(scores)), np.ones(len(scores), bool)
        given = self._usual, self._f, lengths, trust, scores, copy
        self._pairs.visit(lambda block: fill_votes(block, *given, shares, voters))
        return shares, voters

    def offsets(self, core: ndarray) -> tuple[ndarray, ndarray]:
        """How far each unit row lies from the mean of the others in its group's `core`, and the
        standard deviation of those others along that offset. Both are 1 if the core is small."""
        lengths, variations = np.ones((2, len(core)))
        given = core, _SMALLEST_CORE, _ROUNDING
        self._pairs.visit(lambda block: fill_offsets(block, *given, lengths, variations))
        return lengths, variations
