"""Measures in robust standard deviations from the median of the least suspect members."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from fedsiege.defenses.two_sided.measures import against_core
from fedsiege.updates.likeness import Likeness
from fedsiege.updates.members import Members
from fedsiege.updates.scores import about_median

# A few similar clients can make a measured spread too small by chance. So each has a floor: a
# constant, and a share of the median.
_FLOORS = {
    "length": (0.05, 0.0),
    "agreement": (0.005, 0.1),
    "heading": (0.01, 0.1),
    "oddness": (0.03, 0.0),
    "peak": (0.05, 0.0),
    "offset": (0.05, 0.0),
    "kinship": (0.1, 0.0),
    "privacy": (0.3, 0.0),
}
# Where clients come in clumps, an honest clump shares a peak, and a class may have no kin.
_CLUMPING_POWERS = {"peak": 1, "kinship": 2}
_OPPOSITION = 4.0


@dataclass(frozen=True)
class Ruler:
    members: Members
    f: ndarray
    likeness: Likeness
    clumping: ndarray
    """Per group, the factor on the floors."""

    def deviations(
        self, measured: Mapping[str, ndarray], scores: ndarray, voters: ndarray
    ) -> dict[str, ndarray]:
        """Each measure against the core: the voters that are not among the f highest `scores`."""
        core, found = voters & self._all_but_highest(scores), {}
        for name, values in {**measured, **against_core(self.likeness, core)}.items():
            excess, _, spread = self._about_median(name, values, core)
            widened = spread * self.clumping ** _CLUMPING_POWERS.get(name, 0)
            found[name] = excess / self.members.spread(widened)
        return found

    def of_agreement(self, values: ndarray, voters: ndarray) -> ndarray:
        """Its core leaves out the f lowest. Where that clearly agrees, opposing it counts extra."""
        core = voters & self._all_but_highest(-values)
        excess, centre, spread = self._about_median("agreement", values, core)
        extra = _OPPOSITION * (centre / spread - 1).clip(0, 1)
        excess += np.minimum(values, 0) * self.members.spread(extra)
        return excess / self.members.spread(spread)

    def _all_but_highest(self, scores: ndarray) -> ndarray:
        """Ties stay in, so that the clients' order cannot matter."""
        limits = self.members.at_rank(scores, self.members.sizes - self.f - 1)
        return scores <= self.members.spread(limits)

    def _about_median(
        self, name: str, values: ndarray, core: ndarray
    ) -> tuple[ndarray, ndarray, ndarray]:
        excess, centre, spread = about_median(self.members, values, core)
        least, share = _FLOORS[name]
        return excess, centre, np.hypot(spread, self.clumping * (least + share * np.abs(centre)))
