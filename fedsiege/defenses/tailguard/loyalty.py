"""Which items each client has kept to, and so may vote for.

A user's likes outlast a round, and its negatives do not. Nor do the picks of an attacker who backs
each item only until it has risen.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fedsiege.core.methods import State
from fedsiege.updates.rows import Updates


class Loyalty(NamedTuple):
    lapsed: ndarray
    """A line of bits for each of the round's senders: the slots that it has ever left empty."""

    @classmethod
    def noted(cls, rows: Updates, ids: ndarray, shape: tuple[int, int], state: State) -> "Loyalty":
        """With this round added. `shape` counts slots, which round up to bytes, and clients."""
        if "lapsed" not in state:
            state["lapsed"] = np.zeros((shape[1], -(-shape[0] // 8)), np.uint8)
        lapsed = np.asarray(state["lapsed"])
        bits = rows.group_bits(lapsed.shape[1])
        here = bits.any(1)
        lapsed[ids[here]] |= ~bits[here]
        return cls(lapsed[ids])

    def kept(self, senders: ndarray, items: ndarray) -> ndarray:
        """Whether `senders[k]` has never left out each item in line k of `items`."""
        found = self.lapsed[senders[:, None], (items >> 3) % self.lapsed.shape[1]]
        return np.asarray(found >> (items & 7) & 1 == 0)
