"""What is usual for a client, and how much of its upload each client can afford."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fedsiege.core.methods import State
from fedsiege.updates.members import ratio
from fedsiege.updates.pulls import Tally

MOST_SAVED = 8.0
"""How many rounds' budgets a client can have at hand."""
_RECENT_UPLOADS = 256
# A quarter of the clients could set an upper quartile, so it is tied to the median.
_MOST_OVER_MEDIAN = 3.0


class Usual(NamedTuple):
    """Medians over recent uploads, in which each has one vote."""

    rows: float
    length: float
    lift: float
    doubt: float
    """The cost of the pulls on items in doubt."""
    shared: float
    """The length of the update to the shared weights."""
    pull: float
    """The mean length of a row's pull."""
    off_taste: float
    """As a share of the length."""
    imbalance: float
    """The difference between the two sides of an upload, over their sum."""
    firm_pull: float
    """The upper quartile of `pull`, since heavy users pull harder on each row."""
    firm_lift: float
    """That of the mean lift of a row that lifts."""
    evenness: float
    """The lower quartile of `length`, over its median."""
    median_length: float
    """`length`, if another quantile is chosen for that."""
    bands: ndarray
    """The cost of the pulls on each band of popular items."""

    @classmethod
    def of(cls, tally: Tally, shared: ndarray, quantile: float, state: State) -> "Usual":
        """Of this round, and earlier ones if it is small. `quantile` is for the first three."""
        pull = ratio(tally.length, tally.rows)
        off_taste = ratio(tally.off_taste, tally.length)
        imbalance = ratio(np.ptp(tally.sides, axis=0), tally.sides.sum(0))
        totals = tally.rows, tally.length, tally.lift, tally.doubt, shared
        means = pull, off_taste, imbalance, pull, ratio(tally.lift, tally.lifting_rows)
        figures = np.array([*tally.bands, *totals, *means])
        earlier = np.asarray(state.get("recent", figures[:, :0]))
        wanted = max(_RECENT_UPLOADS - len(shared), 0)
        state["recent"] = figures = np.hstack([figures, earlier[:, :wanted]])
        ranks = [round(share * (figures.shape[1] - 1)) for share in (0.25, 0.5, quantile, 0.75)]
        bands, others = np.split(np.sort(figures)[:, ranks], [len(tally.bands)])
        lower, median, chosen, upper = others.T
        firm = np.minimum(upper, _MOST_OVER_MEDIAN * median)
        numbers = np.concatenate([chosen[:3], median[3:-2], firm[-2:], ratio(lower, median)[1:2]])
        return cls._make([*numbers.tolist(), float(median[1]), bands[:, 1]])


def spend(
    costs: ndarray, budgets: ndarray, savings: ndarray, trust: ndarray, bands: int
) -> tuple[ndarray, ndarray]:
    """The most weight that each client can pay for, overall and in each band, and what is left.

    `costs` and `savings` have a line for each budget. The last lines are those of the bands, and
    the others limit the whole upload. Savings count in rounds' budgets.
    """
    at_hand, budgets = np.minimum(savings + 1, MOST_SAVED), budgets[:, None]
    affordable = np.where(costs > 0, ratio(at_hand * budgets, costs), 1).clip(max=1)
    weights = np.minimum(trust * affordable[:-bands].min(0), affordable)
    return weights[-bands - 1 :], np.maximum(at_hand - ratio(costs * weights, budgets), 0)
