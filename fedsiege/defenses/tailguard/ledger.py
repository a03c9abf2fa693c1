"""What the server remembers of each item, and the prices that it sets from that."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fedsiege.core.methods import State
from fedsiege.defenses.tailguard.budgets import HEADS
from fedsiege.defenses.tailguard.survey import Votes

# The share of an item's rows and credit that fades while every client takes part once.
_FADING = 0.1
# An item with fewer users than this cannot spare any of their rows, so it is not in the head.
_CROWD = 100
# Honest clients sink a popular item only when they happen to draw it as a negative.
_SINKING_PRICE = 3.0


class Ledger(NamedTuple):
    """Views of the defense's state."""

    rows: ndarray
    """The weighted rows that each item got lately."""
    credit: ndarray
    """The lift that its backers have earned it, and that it has not used."""
    votes: Votes
    bands: ndarray
    prices: ndarray
    """Items x (sinking, lifting) x (doubt, and each band of the head)."""
    passes: ndarray
    """One number: how often each client took part in the time that `rows` covers."""
    last_pull: ndarray
    """One number: the usual pull of the round before."""

    @classmethod
    def of(cls, state: State, items: int) -> "Ledger":
        if "items" not in state:
            state["items"], state["bands"] = np.zeros((4, items)), np.zeros(items, np.int8)
            state["prices"] = np.zeros((items, 2, 1 + len(HEADS)), np.float32)
            state["numbers"] = np.zeros((2, 1))
        names = "items", "bands", "prices", "numbers"
        (rows, credit, *votes), bands, prices, numbers = (np.asarray(state[name]) for name in names)
        return cls(rows, credit, Votes(*votes), bands, prices, *numbers)

    def note(self, rows: ndarray, share: float, pull: float) -> None:
        """Add a round in which this share of the clients took part."""
        kept = 1 - _FADING * share
        self.rows[:] = kept * self.rows + rows
        self.credit[:] *= kept
        self.passes[:], self.last_pull[:] = kept * self.passes + share, pull

    def set_prices(self, doubt: float) -> None:
        by_popularity, held = np.argsort(-self.rows, kind="stable"), np.empty(len(self.rows))
        held[by_popularity] = np.cumsum(self.rows[by_popularity])
        # The wider band's budget covers the narrower's items too.
        inside = (held <= HEADS[:, None] * held.max()) & (self.rows >= _CROWD * self.passes)
        self.bands[:] = inside.sum(0)
        self.prices[:, :, 0] = self.votes.prices(by_popularity, doubt)
        self.prices[:, 0, 1:], self.prices[:, 1, 1:] = _SINKING_PRICE * inside.T, inside.T
