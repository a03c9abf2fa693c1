"""Move each item towards the voters who touch it, and away from those who only see it.

Honest clients push back on a misplaced item only when they happen to draw it as a negative. Every
voter who is shown it does so here, with a strength that the server sets.
"""

import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.defenses.tailguard.survey import Survey
from fedsiege.updates.matrices import add_lines

# What a survey leaves of the earlier ones.
_MEMORY = 0.5


def add_verdicts(verdicts: Tensor, survey: Survey, worth: ndarray) -> None:
    """An item's verdict is the mean voter's pull on it, as a share of a usual voter's votes."""
    tastes, ranked = survey.tastes, survey.ranked
    survey = survey._replace(votes=survey.votes * worth)
    shares = (1 - _MEMORY) / (survey.usual_votes * len(ranked))
    surprises = torch.from_numpy(shares * (survey.votes - survey.expected())).to(tastes)
    items = torch.from_numpy(ranked.ravel()).to(tastes.device)
    lines = (surprises[:, :, None] * tastes[:, None]).flatten(0, 1)
    add_lines(verdicts.mul_(_MEMORY), items, lines)
