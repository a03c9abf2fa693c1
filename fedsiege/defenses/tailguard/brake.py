"""Limits on how far out an item may move, once it is shown more than it has earned."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.methods import State
from fedsiege.updates.members import ratio
from fedsiege.updates.rows import line_products

# The prices of lifting at which an item's rise is first slowed, and at which it is slowest.
_BRAKING = 0.25, 1.0
# The excess of exposure, in deviations, that puts an item on probation, and for how many surveys.
_SURE, _TERM = 2.5, 250
# What a survey leaves of an item's earlier standing.
_MEMORY = 0.92
# Standings are measured against this many of the most popular items, as all places grow at first.
_LEADERS = 32


class Brake(NamedTuple):
    """Views of the defense's state, per item."""

    probation: ndarray
    """The surveys that are left of it."""
    ceiling: ndarray
    """The length that its standing allows at present."""
    standing: Tensor
    """A running mean of its place while above suspicion, from 0, against the leaders' length."""

    @classmethod
    def of(cls, state: State, places: Tensor) -> "Brake":
        if "standing" not in state:
            state["probation"] = np.zeros((2, len(places)))
            state["standing"] = torch.zeros_like(places)
        probation, ceiling = np.asarray(state["probation"])
        return cls(probation, ceiling, torch.as_tensor(state["standing"]))

    def review(self, excess: ndarray, places: Tensor, by_popularity: ndarray) -> None:
        """Attackers can frame an honest item, so probation only undoes a recent rise."""
        leading = float(places[by_popularity[:_LEADERS]].norm(dim=1).mean())
        if not 0 < leading < np.inf:
            return
        self.probation[:] = np.where(excess > _SURE, _TERM, np.maximum(self.probation - 1, 0))
        shares = (1 - _MEMORY) * ((excess <= 0) & (self.probation == 0))
        self.standing.lerp_(places / leading, torch.from_numpy(shares).to(places)[:, None])
        self.ceiling[:] = leading * np.sqrt(line_products(self.standing, self.standing))

    def apply(self, step: Tensor, places: Tensor, prices: ndarray, free: ndarray) -> None:
        """Cut a dear item's outward step to its `free` length. A few pulls lift a cold one.

        An item that is on probation and beyond its ceiling goes inward by that length.
        """
        items = np.flatnonzero((prices > _BRAKING[0]) | (self.probation > 0))
        chosen = torch.from_numpy(items).to(step.device)
        steps, places = step.index_select(0, chosen), places.index_select(0, chosen)
        lengths = np.sqrt(line_products(places, places))
        beyond = (self.probation[items] > 0) & (lengths > self.ceiling[items])
        shares = np.where(beyond, 1, np.interp(prices[items], _BRAKING, (0, 1)))
        rises = ratio(line_products(steps, places), lengths) - np.where(beyond, -1, 1) * free[items]
        cuts = torch.from_numpy(ratio(shares * rises.clip(min=0), lengths)).to(step)
        step.index_copy_(0, chosen, steps.addcmul_(cuts[:, None], places, value=-1))
