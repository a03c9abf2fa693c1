"""What a recommender's rows ask of their items, once weight decay is taken out.

A row plus its item's `decay` is a *pull*. An item's *place* is its vector less the mean item's, and
a pull's *lift* is its product with that place.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import normalize

from fedsiege.core.parallel import run_ranges
from fedsiege.updates.backends.choice import backend_of
from fedsiege.updates.backends.kernels import pulls
from fedsiege.updates.rows import Updates


class Tally(NamedTuple):
    """Totals over each client's pulls."""

    rows: ndarray
    length: ndarray
    off_taste: ndarray
    """The lengths of their parts across the client's taste."""
    lifting_rows: ndarray
    lift: ndarray
    """Of those rows, whose lift is positive."""
    costs: ndarray
    """A line for each kind of price: the lengths times it."""


class Weighed(NamedTuple):
    """The rows' weights, and weighted totals over each item's rows."""

    weights: ndarray
    """Of each row."""
    rows: ndarray
    lifting_rows: ndarray
    lift: ndarray
    """Of those rows, whose lift is positive."""


@dataclass(frozen=True)
class Pulls:
    updates: Updates
    decay: Tensor
    tastes: Tensor
    """Per client, a unit vector: the sum of its items' places, each projected on its own pull.

    Under a dot product every pull lies along the user's vector, so this is that vector's direction.
    """
    per_row: ndarray
    """Three lines: each pull's length, its lift, and its length across its client's taste."""

    @classmethod
    def read(cls, updates: Updates, decay: Tensor, places: Tensor) -> "Pulls":
        backend = backend_of(updates.values)
        per_row, tastes = backend.read_pulls(updates, decay, places)
        tastes = normalize(tastes, eps=pulls.TINY)
        squares, across = per_row[0], backend.pulls_along(updates, decay, tastes)
        with np.errstate(all="ignore"):
            np.subtract(squares, np.square(across, out=across), out=across)
            np.sqrt(np.abs(across, out=across), out=per_row[2])
        np.sqrt(squares, out=squares)
        return cls(updates, decay, tastes, per_row)

    def tally(self, prices: ndarray, least: float) -> Tally:
        """`prices` is items x (sinking, lifting) x kinds. No pull counts as less than `least`."""
        updates = self.updates
        out = np.zeros((updates.population, 5 + prices.shape[2]))
        pulls.tally(updates.offsets, updates.clients, self.per_row, prices, least, out)
        rows, length, off_taste, lifting_rows, lift = out.T[:5]
        return Tally(rows, length, off_taste, lifting_rows, lift, out.T[5:])

    def weighed(self, weights: ndarray, bands: ndarray) -> Weighed:
        """Give each row the weight `weights[client, bands[item]]`."""
        updates = self.updates
        factors, totals = np.empty(len(updates)), np.empty((3, updates.groups))
        given = (updates.offsets, updates.clients), self.per_row[1], weights, bands
        run_ranges(pulls.weigh, updates.group_tasks(3), *given, factors, totals)
        return Weighed(factors, *totals)

    def sums(self, weighed: Weighed, shares: ndarray) -> Tensor:
        """Per item, the weighted sum of its rows, with each lifting pull times the item's share."""
        updates, held = self.updates, np.flatnonzero(shares < 1)
        factors = weighed.weights.copy()
        pulls.scale_lifting(held, updates.offsets, self.per_row[1], shares, factors)
        sums = updates.sums(factors)
        # Those rows keep all of their decay.
        lost = updates.tensor((1 - shares[held]) * weighed.lifting_rows[held])
        sums[held] -= lost[:, None] * self.decay[held]
        return sums
