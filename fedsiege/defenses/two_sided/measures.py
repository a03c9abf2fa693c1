"""The numbers that describe a row, on which honest clients agree even if their data differ."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.updates.members import Members, ratio
from fedsiege.updates.rows import Updates, line_products
from fedsiege.updates.scores import logarithm

MEASURES = "length", "agreement", "heading", "oddness", "strain"

# In median lengths. Beyond it, a row's length counts in full.
_HUGE = 3.0
# Added to each coordinate's usual size, as a share of the mean size, so that none is zero.
_QUIETEST = 0.3


def usual_length(members: Members) -> ndarray:
    """The median length in each member's group."""
    return members.spread(members.median_of(members.norms()))


def length(members: Members) -> ndarray:
    """Its logarithm, which suits clients that take more or fewer steps, and more for a huge row."""
    huge = ratio(members.norms(), _HUGE * usual_length(members))
    return logarithm(members.norms()) + np.maximum(huge - 1, 0)


def agreement(members: Members, weights: ndarray, scales: ndarray) -> ndarray:
    """How far the others' weighted mean goes in each member's direction, in median lengths."""
    norms = members.norms()
    shares = ratio(weights, members.spread(members.totals(weights)))
    along = ratio(members.dots(members.sums(shares * scales)), norms) - shares * scales * norms
    return ratio(along, (1 - shares) * usual_length(members))


def heading(members: Members, course: Tensor) -> ndarray:
    """Each member's cosine with its part of `course`, which is shaped like the model."""
    squares = line_products(course, course).reshape(members.groups, -1).sum(1)
    return ratio(members.dots(course), members.norms() * members.spread(np.sqrt(squares)))


def oddness(updates: Updates, f: ndarray) -> ndarray:
    """The log of each unit row's length when every coordinate counts against its usual size.

    That size is the largest among the group's unit rows, once the f largest are set aside. So
    oddness is high for a row that moves weights which the others leave alone, as a backdoor does.
    """
    squares = updates.scaled_alike(ratio(1.0, updates.norms()))
    squares.values.square_()
    sizes = squares.window_means(np.maximum(updates.sizes - 1 - f, 0), np.ones_like(f)).sqrt_()
    relative = sizes / sizes.mean(1, keepdim=True).clamp_min(1e-30)
    return logarithm(squares.dots((relative + _QUIETEST) ** -2)) / 2
