"""Limits within one upload: on its pull on each item, and on its excess of pulls or pushes."""

import numpy as np
from numpy import ndarray

from fedsiege.core.methods import State
from fedsiege.defenses.tailguard.budgets import Usual
from fedsiege.updates.members import ratio
from fedsiege.updates.pulls import Allowances

# An honest pull is mostly small, and large when it meets a hard negative.
_MOST_SAVED = 16.0
# A client's items share accounts, which bounds memory but cuts heavy users further. So it has this
# many for each row of a usual upload or, if that is more, its part of a fixed number.
_SLOTS_PER_ROW, _SLOTS, _ACCOUNTS = 6, (64, 4096), 1 << 22
# The share of an upload that may always be left without a counterweight.
_TOLERANCE = 0.1


def take_turn(
    ids: ndarray,
    present: ndarray,
    charges: ndarray,
    shape: tuple[int, int],
    usual: Usual,
    state: State,
) -> Allowances:
    """Give those present one more allowance for each item. `shape` counts clients and items."""
    if "lift_spent" not in state:
        population, items = shape
        wanted = max(_SLOTS_PER_ROW * usual.rows, _ACCOUNTS / population)
        slots = min(items, int(np.clip(wanted, *_SLOTS)))
        state["lift_spent"] = np.zeros((slots, population), np.float32)
        state["turns"] = np.zeros(population)
    turns = np.asarray(state["turns"])
    turns[ids[present]] += 1
    return Allowances(charges, _MOST_SAVED, ids, turns[ids], np.asarray(state["lift_spent"]))


def balancing(sides: ndarray, usual: Usual) -> ndarray:
    """Clients x 2: the factors that bring the heavier side of each upload near the lighter."""
    allowed = _TOLERANCE + 2 * usual.imbalance
    if allowed >= 1:
        return np.ones_like(sides)
    most = sides[:, ::-1] * (1 + allowed) / (1 - allowed)
    return np.where(sides > most, ratio(most, sides), 1)
