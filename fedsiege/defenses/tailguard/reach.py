"""Make a lift dear where its item already reaches as far as the items that users are shown.

An honest pull fades once its item ranks well for the user, and a fake fan's need not.
"""

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.defenses.tailguard.survey import Survey
from fedsiege.updates.members import ratio
from fedsiege.updates.rows import line_products

# The standard is set by what voters are shown, since empty rows can make any item look popular.
_SHOWN = 10
# The share of the standard at which a lift has its plain cost.
_PLAIN = 0.85
_STEEPNESS = 6


def surcharges(survey: Survey, places: Tensor, worth: ndarray) -> ndarray:
    """Per item, the factor on the cost of a lift. `worth` is that of each place's vote."""
    # Both belong to the item, so attackers who lean to opposite sides pay as much as any others.
    scored = places @ (survey.tastes.T @ survey.tastes)
    squares = np.array([line_products(places, places), line_products(scored, places)])
    # Squared, so that what only a minority is shown counts for next to nothing.
    says = np.bincount(survey.ranked[:, :_SHOWN].ravel(), minlength=len(places)) ** 2
    standards = _PLAIN**2 * (squares * says).sum(1, keepdims=True) / says.sum()
    # Votes must take over from the pulls that this cuts, so it fades where they prove little.
    proof = np.median(ratio((worth * survey.votes).sum(1), survey.votes.sum(1)))
    factors = np.abs(ratio(squares, standards).max(0)) ** (_STEEPNESS / 2 * proof**4)
    # A model that has overflowed has no standard to go by.
    return np.asarray(np.nan_to_num(factors, nan=1, posinf=1))
