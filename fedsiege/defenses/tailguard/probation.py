"""Undo the rise of an item that has long been shown more than it has earned."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.methods import State
from fedsiege.updates.members import ratio
from fedsiege.updates.rows import line_products

# The mean excess of exposure that puts an item on probation, and for how many surveys.
_SURE, _TERM = 1.5, 250
# What a survey leaves of an item's earlier excess and standing.
_MEMORY = 0.92
# Standings are measured against this many of the most popular items, as all places grow at first.
_LEADERS = 32


class Probation(NamedTuple):
    """Views of the defense's state, per item."""

    term: ndarray
    """The surveys that are left of it."""
    mean_excess: ndarray
    ceiling: ndarray
    """The length that its standing allows at present."""
    standing: Tensor
    """A running mean of its place while above suspicion, from 0, against the leaders' length."""

    @classmethod
    def of(cls, state: State, places: Tensor) -> "Probation":
        if "standing" not in state:
            state["probation"] = np.zeros((3, len(places)))
            state["standing"] = torch.zeros_like(places)
        return cls._make([*np.asarray(state["probation"]), torch.as_tensor(state["standing"])])

    def review(self, excess: ndarray, places: Tensor, by_popularity: ndarray) -> None:
        """Attackers can frame an honest item, so probation only undoes a recent rise."""
        leading = float(places[by_popularity[:_LEADERS]].norm(dim=1).mean())
        if not 0 < leading < np.inf:
            return
        # An item that was long shown too little has earned no credit by that.
        self.mean_excess[:] = _MEMORY * self.mean_excess + (1 - _MEMORY) * excess.clip(min=0)
        self.term[:] = np.where(self.mean_excess > _SURE, _TERM, np.maximum(self.term - 1, 0))
        shares = (1 - _MEMORY) * ((excess <= 0) & (self.term == 0))
        self.standing.lerp_(places / leading, torch.from_numpy(shares).to(places)[:, None])
        self.ceiling[:] = leading * np.sqrt(line_products(self.standing, self.standing))

    def apply(self, step: Tensor, places: Tensor, falls: ndarray) -> None:
        """An item that is on probation and beyond its ceiling goes inward by at least its fall."""
        if not len(items := np.flatnonzero(self.term)):
            return
        chosen = torch.from_numpy(items).to(step.device)
        steps, places = step.index_select(0, chosen), places.index_select(0, chosen)
        lengths = np.sqrt(line_products(places, places))
        rises = ratio(line_products(steps, places), lengths) + falls[items]
        cuts = ratio((lengths > self.ceiling[items]) * rises.clip(min=0), lengths)
        step.index_copy_(0, chosen, steps - torch.from_numpy(cuts).to(step)[:, None] * places)
