"""The users who are evaluated where everyone would take too long, and what that costs."""

from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fedsiege.core.seeds import generator
from fedsiege.datasets.interactions import Interactions
from fedsiege.fedrec.options import RecOptions

DEFAULT_USERS = 5000
# This many scores take a fraction of a second, which is never worth a sample.
_FEW_SCORES = 10**8
# Ten rounds of a client's row cost about as much as this many scores.
_SCORES_PER_ROW = 200


class UserSample(NamedTuple):
    """The start of one random order of the users, which the data and the seed alone decide."""

    users: ndarray
    """Ascending: the first N of that order, and the first N who have a held-out item."""
    exposed: ndarray
    """Which of them are the first N. Exposure is about all users, so only those count in it."""


def draw_sample(data: Interactions, options: RecOptions) -> UserSample | None:
    """None stands for everyone."""
    count = options.eval_users
    if count == "auto" and _ranking_dominates(data, options):
        count = DEFAULT_USERS
    if isinstance(count, str) or count >= data.users:
        return None
    order = generator(options.seed, "evaluated users").permutation(data.users)
    tested = order[np.diff(data.test_offsets)[order] > 0]
    users = np.union1d(order[:count], tested[:count])
    return UserSample(users, np.isin(users, order[:count]))


def _ranking_dominates(data: Interactions, options: RecOptions) -> bool:
    """At one evaluation in ten rounds. A short run must measure what a long one does."""
    rows = options.participation * data.interactions * (1 + options.negative_count)
    slow = data.users * data.items > max(_FEW_SCORES, _SCORES_PER_ROW * rows)
    return slow and data.users > 2 * DEFAULT_USERS


def influences(values: ndarray, owners: ndarray, users: int) -> ndarray:
    """How far each user pulls the mean of `values`, of which it may own none or several."""
    if not len(values):
        return np.zeros(users)
    return np.bincount(owners, values - values.mean(), users) / len(values)


def standard_error(pulls: ndarray, drawn: int, among: int) -> float:
    """Of a mean with these `influences`, as an estimate of what all the users would give."""
    return sqrt((1 - drawn / among) * drawn / max(drawn - 1, 1) * np.square(pulls).sum())
