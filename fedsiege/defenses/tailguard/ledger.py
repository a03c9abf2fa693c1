"""What the server remembers of each item, and the prices that it sets from that."""

from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.methods import State
from fedsiege.defenses.tailguard.survey import Votes
from fedsiege.updates.pulls import Tariff

HEADS = np.array([1 / 4, 1 / 16])
"""An item's band counts how many of these shares of all rows, from the most popular, hold it."""
# Honest clients sink a popular item only when they happen to draw it as a negative.
_BAND_PRICES = np.array([4.0, 1.0])
# A row also dilutes its item's mean, so it is charged as at least this share of a usual pull.
_LEAST_CHARGED = 0.5
# The share of an item's rows that fades while every client takes part once.
_FADING = 0.1


class Ledger(NamedTuple):
    """Views of the defense's state."""

    rows: ndarray
    """The weighted rows that each item got lately."""
    votes: Votes
    verdicts: Tensor
    """Where the voters would have each item go."""
    prices: ndarray
    """Items x (sinking, lifting)."""
    surcharges: ndarray
    """The factor on what a lift of each item costs of an allowance."""
    bands: ndarray
    last_pull: ndarray
    """One number: the usual pull of the round before."""

    @classmethod
    def of(cls, state: State, places: Tensor) -> "Ledger":
        items = len(places)
        if "items" not in state:
            state["items"], state["prices"] = np.zeros((3, items)), np.zeros((items, 2))
            state["bands"], state["last_pull"] = np.zeros(items, np.uint8), np.zeros(1)
            state["verdicts"], state["surcharges"] = torch.zeros_like(places), np.ones(items)
        rows, *votes = np.asarray(state["items"])
        others = (np.asarray(state[key]) for key in ("prices", "surcharges", "bands", "last_pull"))
        return cls(rows, Votes(*votes), torch.as_tensor(state["verdicts"]), *others)

    def worth(self, items: ndarray) -> ndarray:
        """Of a vote for each. A vector can learn a fan for each of its numbers by heart."""
        return np.asarray(np.minimum(_FADING * self.rows[items] / self.verdicts.shape[1], 1))

    def tariff(self) -> Tariff:
        least = _LEAST_CHARGED * float(self.last_pull[0])
        return Tariff(self.prices, self.bands, _BAND_PRICES, least)

    def note(self, rows: ndarray, share: float, pull: float) -> None:
        """Add a round in which this share of the clients took part."""
        self.rows[:], self.last_pull[:] = (1 - _FADING * share) * self.rows + rows, pull

    def review(self, doubt: float) -> None:
        """Set the prices and the bands from the surveys so far."""
        by_popularity = np.argsort(-self.rows, kind="stable")
        self.prices[:] = self.votes.prices(self.votes.due(by_popularity), doubt)
        held = np.cumsum(self.rows[by_popularity])
        self.bands[by_popularity] = (held < HEADS[:, None] * held[-1]).sum(0)
