"""The numbers that describe a row, on which honest clients agree even if their data differ."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.protocol.defense import Context
from fedsiege.updates.inputs import Layer, busiest_inputs, private_energies
from fedsiege.updates.likeness import Likeness
from fedsiege.updates.members import Members, ratio
from fedsiege.updates.rows import Updates, line_products
from fedsiege.updates.scores import logarithm

MEASURES = ("length", "agreement", "heading", "oddness", "peak", "offset", "kinship", "privacy")

# In median lengths. Beyond it, a row's length counts in full.
_HUGE = 3.0
# Added to each coordinate's usual size, as a share of the mean size, so that none is zero.
_QUIETEST = 0.3
_QUIETEST_PEAK = 0.1
# Privacy looks among this many input directions. With more, honest rows own some by chance.
_INPUTS = 24
# A share of a direction's energy that may be rounding.
_FAINTEST = 1e-6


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


def against_usual_sizes(updates: Updates, f: ndarray) -> dict[str, ndarray]:
    """The logs of two lengths of each unit row, where a coordinate counts against its usual size.

    That size is the largest among the group's unit rows, once the f largest are set aside. So
    oddness is high for a row that moves weights which the others leave alone. A peak is high for
    one that moves a few of them far, as a trigger does. It counts only as far as a second row
    goes too, which spares a client whose data is merely rare.
    """
    squares = updates.scaled_alike(ratio(1.0, updates.norms()))
    squares.values.square_()

    def largest_but(count: ndarray) -> Tensor:
        return squares.window_means(np.maximum(updates.sizes - 1 - count, 0), np.ones_like(f))

    sizes, caps = largest_but(f).sqrt_(), largest_but(np.where(f > 1, 1, 0))
    relative = sizes / sizes.mean(1, keepdim=True).clamp_min(1e-30)
    oddness = logarithm(squares.dots((relative + _QUIETEST) ** -2)) / 2
    if updates.groups > 1:
        group_of_stored = np.zeros(len(squares.values), int)
        group_of_stored[updates.source] = updates.group_of
        caps = caps[group_of_stored]
    squares.values.clamp_(max=caps).square_()
    peak = logarithm(squares.dots((relative + _QUIETEST_PEAK) ** -4)) / 4
    return {"oddness": oddness, "peak": peak}


def privacy(updates: Updates, f: int, layer: Layer, context: Context) -> ndarray:
    """The log of how much more a row has of some input than all but f rows do, as of a trigger.

    It counts only as far as a second row goes too, which spares a client whose data is merely rare.
    """
    inputs = busiest_inputs(updates, layer, _INPUTS, context.state, context.rng)
    energies = private_energies(updates, layer, inputs, f)
    descending = -np.sort(-energies)
    shared = np.minimum(energies, descending[:, [min(1, f - 1)]])
    return np.log(np.maximum(shared / (descending[:, [f]] + _FAINTEST), 1).max(0))


def against_core(likeness: Likeness, core: ndarray) -> dict[str, ndarray]:
    """The logs of each row's offset from the core, and of how much the core varies that way.

    Honest clients learn one task, so their differences share directions. Added noise does not.
    """
    lengths, variations = likeness.offsets(core)
    return {"offset": np.log(lengths), "kinship": np.log(variations)}
