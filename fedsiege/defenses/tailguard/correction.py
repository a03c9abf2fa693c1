"""Move each item towards the voters who touch it, and away from those who only see it.

Honest clients push back on a misplaced item only when they happen to draw it as a negative. Every
voter who is shown it does so here, with a strength that the server sets.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.methods import State
from fedsiege.defenses.tailguard.survey import Survey
from fedsiege.updates.matrices import add_lines
from fedsiege.updates.rows import line_products

# What a survey leaves of the earlier ones.
_MEMORY = 0.5


class Correction(NamedTuple):
    """Views of the defense's state, per item."""

    pulls: Tensor
    """The mean voter's, as a share of all that a usual voter casts."""
    lengths: ndarray

    @classmethod
    def of(cls, state: State, places: Tensor) -> "Correction":
        if "correction" not in state:
            state["correction"] = torch.zeros_like(places)
            state["correction_lengths"] = np.zeros(len(places))
        return cls(torch.as_tensor(state["correction"]), np.asarray(state["correction_lengths"]))

    def add(self, survey: Survey, fans: ndarray) -> None:
        """`fans` are each item's weighted rows in a round in which everyone takes part."""
        tastes, ranked = survey.tastes, survey.ranked
        # A vector can learn a fan for each of its numbers by heart, so fewer fans prove little.
        worth = np.minimum(fans[ranked] / tastes.shape[1], 1)
        survey = survey._replace(votes=survey.votes * worth)
        shares = (1 - _MEMORY) / (survey.usual_votes * len(ranked))
        surprises = torch.from_numpy(shares * (survey.votes - survey.expected())).to(tastes)
        items = torch.from_numpy(ranked.ravel()).to(tastes.device)
        lines = (surprises[:, :, None] * tastes[:, None]).flatten(0, 1)
        add_lines(self.pulls.mul_(_MEMORY), items, lines)
        self.lengths[:] = np.sqrt(line_products(self.pulls, self.pulls))
