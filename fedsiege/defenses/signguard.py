"""SignGuard (Xu et al., ICDCS 2022), in its plain form: norms and sign statistics.

Ours: at least 1,000 coordinates are read, since a tenth of an embedding says nothing, and the
largest cluster is taken to be the rows within the bandwidth of the densest mode. Past 1,024
distinct sign statistics, 128 evenly spaced ones set the bandwidth and start the search for modes.
"""

from typing import Annotated, ClassVar

from pydantic import Field

from fedsiege.core.ranges import Range, Ranges
from fedsiege.defenses.norm import clipping
from fedsiege.protocol.defense import AnyShare, Context, Selector, Verdict
from fedsiege.updates.clusters import densest_cluster
from fedsiege.updates.members import Members

_FEWEST_COORDINATES = 1000


class SignGuard(AnyShare, Selector):
    """Keep rows of usual norm in the main cluster of sign statistics, clip them, and average."""

    source = "Xu et al. 2022"
    checked = "read"
    weakness = "rows of usual norm with the usual shares of signs, such as shuffle"
    search_ranges: ClassVar[Ranges] = {"lower": Range(0, 0.9), "upper": Range(1.1, 10, log=True)}

    lower: Annotated[float, Field(ge=0, le=1)] = 0.1
    """The shortest row to keep, against the median norm."""
    upper: Annotated[float, Field(ge=1)] = 3.0
    """The longest."""
    share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """The share of coordinates whose signs are counted, in a window at a random place."""

    def weigh(self, members: Members, context: Context) -> Verdict:
        norms = members.norms()
        median = members.spread(members.median_of(norms))
        usual = (self.lower * median <= norms) & (norms <= self.upper * median)
        width = min(members.width, max(int(self.share * members.width), _FEWEST_COORDINATES))
        left = int(context.rng.integers(members.width - width + 1))
        clustered = densest_cluster(members, members.sign_shares(left, left + width))
        return Verdict(usual & clustered, clipping(norms, median))
