"""The direction in which a group varies most, and weights that take that variance out.

A small group is quickest from its matrix of distances. A large one never gets such a matrix.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy import ndarray

from fedsiege.updates.backends.kernels.filtering import fill_filtered, fill_top_squares, lowered
from fedsiege.updates.members import Members
from fedsiege.updates.principal import Principal
from fedsiege.updates.rows import Updates
from fedsiege.updates.uploads import Uploads

# The most whole uploads, and the most rows of one group, that get a matrix.
_MOST_UPLOADS, _MOST_ROWS = 512, 2048


def top_squares(members: Members) -> ndarray:
    """The centred members' squared projections on that direction, up to a factor per group."""
    squares, large = np.zeros(len(members)), _large_groups(members)

    def fill(small: Members, out: ndarray) -> None:
        small.map_distances(lambda block: fill_top_squares(block, out))

    _on_small_groups(members, large, fill, squares)
    for _, span, principal in _principals(members, large):
        squares[span] = principal.top_direction(np.ones(len(squares[span])))[1]
    return squares


def least_variance_weights(members: Members, floors: ndarray) -> ndarray:
    """Lower the weights along the top direction of variance, and return those that had the least.

    Weights start at 1. While a group's add up to more than its floor, each is multiplied by
    1 - t / max t, where t is the squared projection of the centred member on that direction.
    The maximum skips any t above 10 times that of every member that still has weight.
    """
    weights = np.ones(len(members))
    if not (floors < members.sizes).any():
        return weights
    large = _large_groups(members, many_passes=True)

    def fill(small: Members, out: ndarray) -> None:
        small.map_distances(lambda block: fill_filtered(block, floors[~large], out))

    _on_small_groups(members, large, fill, weights)
    for group, span, principal in _principals(members, large):
        latest, least = weights[span].copy(), np.inf
        while latest.sum() > floors[group]:
            variance, squares = principal.top_direction(latest)
            if variance < least:
                weights[span], least = latest, variance
            if not variance > 0:
                break
            latest = lowered(latest, squares)
    return weights


def _large_groups(members: Members, *, many_passes: bool = False) -> ndarray:
    """Over many passes, a matrix that is smaller than the rows pays for itself."""
    whole = isinstance(members, Uploads)
    large = members.sizes > (_MOST_UPLOADS if whole else _MOST_ROWS)
    if many_passes and large.any():
        large &= members.sizes**2 > members.totals(members.row_counts()) * members.width
    return large


def _on_small_groups(
    members: Members, large: ndarray, fill: Callable[[Members, ndarray], None], out: ndarray
) -> None:
    if not large.any():
        fill(members, out)
    elif not large.all():
        assert isinstance(members, Updates)
        small = members.spread(~large)
        fill(members.select_groups(~large), found := out[small])
        out[small] = found


def _principals(members: Members, large: ndarray) -> Iterator[tuple[int, slice, Principal]]:
    for group in np.flatnonzero(large).tolist():
        span, places = slice(*members.offsets[group : group + 2]), np.arange(members.sizes[group])
        if isinstance(members, Uploads):
            rows, senders = members.updates, members.of_rows(places.astype(np.int32))
        else:
            assert isinstance(members, Updates)
            # Products cancel for rows far from zero. Halves keep any difference finite.
            halves = members.rows(group).div_(2)
            rows = Updates.dense(halves.sub_(halves.median(0).values))
            senders = rows.clients
        yield group, span, Principal(rows, senders, len(places))
