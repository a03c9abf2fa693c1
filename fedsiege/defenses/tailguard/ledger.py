"""What the server remembers of each item, and the prices that it sets from that."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fedsiege.core.methods import State
from fedsiege.defenses.tailguard.survey import Votes

# The share of an item's rows that fades while every client takes part once.
_FADING = 0.1


class Ledger(NamedTuple):
    """Views of the defense's state."""

    rows: ndarray
    """The weighted rows that each item got lately."""
    votes: Votes
    prices: ndarray
    """Items x (sinking, lifting)."""
    last_pull: ndarray
    """One number: the usual pull of the round before."""

    @classmethod
    def of(cls, state: State, items: int) -> "Ledger":
        if "items" not in state:
            state["items"], state["prices"] = np.zeros((3, items)), np.zeros((items, 2))
            state["last_pull"] = np.zeros(1)
        rows, *votes = np.asarray(state["items"])
        return cls(rows, Votes(*votes), np.asarray(state["prices"]), np.asarray(state["last_pull"]))

    def note(self, rows: ndarray, share: float, pull: float) -> None:
        """Add a round in which this share of the clients took part."""
        self.rows[:], self.last_pull[:] = (1 - _FADING * share) * self.rows + rows, pull

    def set_prices(self, doubt: float) -> None:
        self.prices[:] = self.votes.prices(np.argsort(-self.rows, kind="stable"), doubt)
