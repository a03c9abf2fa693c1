"""What is usual for a client, and how much of its upload each client can afford."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fedsiege.core.methods import State
from fedsiege.updates.members import ratio
from fedsiege.updates.pulls import Tally

HEADS = np.array([1 / 4, 1 / 16])
"""Bands 1 and 2 of items: the most popular that hold these shares of all rows. The rest are 0."""
MOST_SAVED = 8.0
"""How many rounds' budgets a client can have at hand."""
_RECENT_UPLOADS = 256


class Usual(NamedTuple):
    """Medians over recent uploads, in which each has one vote."""

    rows: float
    length: float
    pull: float
    """The mean length of a row's pull."""
    lift: float
    """The mean lift of a row that lifts."""
    off_taste: float
    """As a share of the length."""
    doubt: float
    """The cost of the pulls on items in doubt."""
    shared: float
    """The length of the update to the shared weights."""

    @classmethod
    def of(cls, tally: Tally, shared: ndarray, quantile: float, state: State) -> "Usual":
        """Of this round, and earlier ones if it is small. `quantile` is for rows and length."""
        tops = tally.length, tally.lift, tally.off_taste
        means = map(ratio, tops, (tally.rows, tally.lifting_rows, tally.length))
        figures = np.array([tally.rows, tally.length, *means, tally.costs[0], shared])
        earlier = np.asarray(state.get("recent", figures[:, :0]))
        wanted = max(_RECENT_UPLOADS - len(shared), 0)
        state["recent"] = figures = np.hstack([figures, earlier[:, :wanted]])
        shares = np.where(np.arange(len(figures)) < 2, quantile, 0.5)
        ranks = np.round(shares * (figures.shape[1] - 1)).astype(int)
        return cls(*np.sort(figures)[np.arange(len(ranks)), ranks].tolist())


def spend(
    costs: ndarray, budgets: ndarray, savings: ndarray, trust: ndarray
) -> tuple[ndarray, ndarray]:
    """Each client's weight in each band, the most that it can pay for, and what it then has left.

    `costs` and `savings` have a line for each budget. The last lines are for the head's bands, and
    the others limit the whole upload. Savings count in rounds' budgets.
    """
    at_hand, budgets = np.minimum(savings + 1, MOST_SAVED), budgets[:, None]
    affordable = np.where(costs > 0, ratio(at_hand * budgets, costs), 1).clip(max=1)
    weights = trust * np.minimum.accumulate(affordable)[-len(HEADS) - 1 :]
    paid = costs * weights[np.maximum(np.arange(-len(costs), 0) + len(weights), 0)]
    return weights, np.maximum(at_hand - ratio(paid, budgets), 0)
