"""The geometric median, by smoothed Weiszfeld steps (Pillutla et al., IEEE TSP 2022).

Ours: the start, a smoothing that scales with the rows, and Aitken's extrapolation of each second
step, without which an optimum on an input or between two camps takes hundreds of steps.
"""

import numpy as np
import torch
from numpy import ndarray
from pydantic import PositiveFloat
from torch import Tensor

from fedsiege.core.options import Count
from fedsiege.protocol.defense import Aggregate, Context, Defense, members_of
from fedsiege.updates.members import Members, ratio
from fedsiege.updates.rows import Updates, line_products
from fedsiege.updates.scores import inverse_distance_shares

_SMOOTHING = 1e-6
_SLOWEST = 0.995
# Extrapolation can overshoot, so the last steps are plain ones, which always descend.
_PLAIN_STEPS = 20


class GeometricMedian(Defense):
    """The point with the least total distance to the rows."""

    source = "Pillutla et al. 2022"
    checked = "read"
    weakness = "small shifts within the honest spread, such as alie"
    scopes = ("item", "client")

    tolerance: PositiveFloat = 1e-5
    """Stop when the unit vectors towards the rows have a mean no longer than this."""
    iterations: Count = 300
    """The most steps to take."""

    def aggregate(self, updates: Updates, context: Context) -> Aggregate:
        members = members_of(updates, context)
        centres, weights = self._solve(members, torch.finfo(updates.values.dtype).eps)
        if members is not updates:
            centres = updates.means(members.of_rows(weights))
        nearness = members.by_client(weights)[0]
        listed = nearness[members.senders.ids]
        scores = members.senders.by_id(1 / np.where(listed > 0, listed, np.nan), np.nan)
        return Aggregate(centres, nearness, scores=scores)

    def _solve(self, members: Members, epsilon: float) -> tuple[Tensor, ndarray]:
        """The median of each group, and the weights of which it is the mean."""
        usual, weights = members.median_of(members.norms()), np.empty(len(members))
        # The start is the mean, but for rows so long that they would carry it far away.
        shares, _ = inverse_distance_shares(members, members.squared_norms(), 3 * usual)
        start = members.sums(shares)
        # One line per group that is judged, which for whole uploads is the whole model.
        answer = centres = before = start.view(members.groups, -1)
        squares, rounding = members.squared_distances_to(start), epsilon * usual
        floor = np.maximum(_SMOOTHING * np.sqrt(members.median_of(squares)), 8 * rounding)
        groups, rows = np.arange(members.groups), np.arange(len(members))
        moving = np.ones(members.groups, bool)
        for step in range(1, self.iterations + 1):
            shares, pull = inverse_distance_shares(members, squares, floor)
            weights[rows], moved = shares, members.sums(shares).view_as(centres)
            change = moved - centres
            length = np.sqrt(line_products(change, change))
            if len(groups) == len(answer) and moving.all():
                answer = moved
            else:
                answer[groups[moving]] = moved[moving]
            moving &= (length * pull > self.tolerance) & (length > rounding)
            if not moving.any():
                break
            leaps = step % 2 == 0 and step < self.iterations - _PLAIN_STEPS
            centres = _extrapolated(moved, change, before) if leaps else moved
            before = change
            if isinstance(members, Updates) and members.sizes @ moving < 0.8 * len(members):
                rows, members = rows[members.spread(moving)], members.select_groups(moving)
                centres, before, groups = centres[moving], before[moving], groups[moving]
                floor, rounding, moving = floor[moving], rounding[moving], moving[moving]
            squares = members.squared_distances_to(centres.view(-1, members.width))
        return answer.view_as(start), weights


def _extrapolated(point: Tensor, change: Tensor, before: Tensor) -> Tensor:
    """Where the steps would end if each shrank as the last did."""
    rate = ratio(line_products(change, before), line_products(before, before))
    rate = np.fmin(np.fmax(rate, 0), _SLOWEST)
    return point.addcmul(torch.from_numpy(rate / (1 - rate)).to(point)[:, None], change)
