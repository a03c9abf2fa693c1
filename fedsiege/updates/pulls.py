"""What a recommender's rows ask of their items, once weight decay is taken out.

A row plus its item's `decay` is a *pull*. An item's *place* is its vector less the mean item's, and
a pull's *lift* is its product with that place.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor
from torch.nn.functional import normalize

from fedsiege.core.parallel import balanced_bounds, run_ranges, run_tasks, task_count
from fedsiege.updates.backends.choice import backend_of
from fedsiege.updates.backends.kernels import pulls
from fedsiege.updates.backends.kernels.pulls import Allowances as Allowances
from fedsiege.updates.backends.kernels.pulls import Tariff as Tariff
from fedsiege.updates.rows import Updates

# Totals per client are kept in this many parts on any machine, so that they add up alike.
_PARTS = 4


class Tally(NamedTuple):
    """Totals over each client's pulls."""

    rows: ndarray
    length: ndarray
    off_taste: ndarray
    """The lengths of their parts across the client's taste."""
    lifting_rows: ndarray
    lift: ndarray
    """Of those rows, whose lift is positive."""
    sides: ndarray
    """Two lines: their parts against the client's taste, and along it."""
    doubt: ndarray
    """The lengths times their prices."""
    bands: ndarray
    """A line for each band: the lengths of the pulls on its items, times their prices there."""


class Weighed(NamedTuple):
    factors: ndarray
    """Per row: its weight, lowered to fit its allowance of lift."""
    rows: ndarray
    """Per item, the total of the weights."""
    sides: ndarray
    """Clients x 2: what the factors leave of its pulls against its taste, and along it."""


@dataclass(frozen=True)
class Pulls:
    updates: Updates
    decay: Tensor
    tastes: Tensor
    """Per client, a unit vector: the sum of its items' places, each projected on its own pull.

    Under a dot product every pull lies along the user's vector, so this is that vector's direction.
    """
    per_row: ndarray
    """Four lines: each pull's length, its lift, and its parts across and along the taste."""

    @classmethod
    def read(cls, updates: Updates, decay: Tensor, places: Tensor) -> "Pulls":
        backend = backend_of(updates.values)
        per_row, tastes = backend.read_pulls(updates, decay, places)
        tastes = normalize(tastes, eps=pulls.TINY)
        squares, _, across, along = per_row
        backend.pulls_along(updates, decay, tastes, along)
        pulls.take_roots(squares, along, across)
        return cls(updates, decay, tastes, per_row)

    def tally(self, tariff: Tariff, bands: int) -> Tally:
        updates = self.updates
        bounds = balanced_bounds(updates.offsets, _PARTS)
        parts = np.zeros((len(bounds) - 1, updates.population, 8 + bands))
        given = updates.offsets, updates.clients, self.per_row, tariff
        self._run(lambda k: pulls.tally(bounds[k], bounds[k + 1], *given, parts[k]), len(parts))
        out = parts.sum(0).T.copy()
        return Tally._make([*out[:5], out[5:7], out[7], out[8:]])

    def weighed(
        self, weights: ndarray, items: tuple[ndarray, ndarray], allowances: Allowances
    ) -> Weighed:
        """Give each row `weights[its item's band, its client]`, and charge it for its lift.

        `items` holds each item's band, and the factor on the charge for lifting it.
        """
        updates, slots = self.updates, len(allowances.spent)
        rows_before = np.bincount(1 + np.arange(updates.groups) % slots, updates.sizes).cumsum()
        bounds = balanced_bounds(rows_before, _PARTS)
        out = np.empty(len(updates)), np.empty(updates.groups)
        sides = np.zeros((len(bounds) - 1, updates.population, 2))
        given = (updates.offsets, updates.clients), self.per_row, weights, items, allowances, out
        self._run(lambda k: pulls.weigh(bounds[k], bounds[k + 1], *given, sides[k]), len(sides))
        return Weighed(*out, sides.sum(0))

    def sums(self, weighed: Weighed, scales: ndarray) -> Tensor:
        """Per item, the sum of its pulls times their factors and the `scales` of their `sides`.

        Each row adds its decay at its full weight.
        """
        updates, factors = self.updates, np.empty_like(weighed.factors)
        senders, kept = (updates.offsets, updates.clients), np.empty(updates.groups)
        given = senders, self.per_row[3], scales, weighed.factors, (factors, kept)
        run_ranges(pulls.scale_sides, updates.group_tasks(3), *given)
        lost = updates.tensor(weighed.rows - kept)
        return updates.sums(factors).addcmul_(lost[:, None], self.decay, value=-1)

    def _run(self, task: Callable[[int], None], parts: int) -> None:
        """Threads are slower than a loop for a small round."""
        if task_count(10 * len(self.updates)) > 1:
            run_tasks(task, parts)
        else:
            for part in range(parts):
                task(part)
