"""What an item's exposure is worth: is it shown to the users who touch it, and only so widely?

Attackers may hold most of an item's rows, but not most of the users to whom it is shown.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.updates.matrices import top_items
from fedsiege.updates.pulls import Pulls

EVERY = 4
"""Rounds between surveys."""
_SAMPLE = 256
_DEPTH = 32
"""How far down each sampled user's ranking a survey looks."""
_MEMORY = 0.88
"""What a survey of a whole sample leaves of the earlier ones."""
_SUNK_PRICE = 4.0
# Honest items can be shown twice as widely as they have earned, so only this share is counted.
_COUNTED = 0.5


class Votes(NamedTuple):
    """Per item, over the recent surveys."""

    won: ndarray
    """From the users who ranked it high and had touched it."""
    exposure: ndarray
    """What usual items would have won at those ranks."""

    def survey(
        self, pulls: Pulls, places: Tensor, weights: ndarray, rng: np.random.Generator
    ) -> None:
        """Rank the items by the tastes of some clients, and add their votes."""
        voters = np.flatnonzero(weights)
        if not len(voters):
            return
        voters = rng.choice(voters, min(_SAMPLE, len(voters)), replace=False)
        # A model that has overflowed can leave places unfilled.
        best = np.maximum(top_items(pulls.tastes[voters], places, _DEPTH)[1], 0)
        hits, say = pulls.updates.has_rows(voters, best), weights[voters, None]
        # Whoever touches more than the median voter does splits the same say more finely.
        counts = np.maximum(hits.sum(1, keepdims=True), 1)
        won = hits * say * np.minimum(np.median(counts) / counts, 1)
        # Decoys that fill a rank must not lower its standard, so it is at least the next rank's.
        usual = np.maximum.accumulate(won.mean(0)[::-1])[::-1]
        for totals, new in zip(self, (won, usual * say / say.mean()), strict=True):
            totals *= _MEMORY ** (len(voters) / _SAMPLE)
            totals += np.bincount(best.ravel(), new.ravel(), len(totals))

    def due(self, by_popularity: ndarray) -> ndarray:
        """The k-th most popular item is due the k-th highest exposure."""
        due = np.empty(len(by_popularity))
        due[by_popularity] = np.sort(self.exposure)[::-1]
        return due

    def excess(self, due: ndarray) -> ndarray:
        """How far exposure passes what both votes and popularity can excuse, in deviations."""
        unexcused = _COUNTED * self.exposure - np.maximum(self.won, due)
        return np.asarray(unexcused / np.sqrt(self.exposure + 1))

    def prices(self, due: ndarray, doubt: float) -> ndarray:
        """Items x 2: the price of sinking one shown too little, and of lifting one too much."""
        shown = self.exposure + 1
        sunk = doubt * (due + 1) / (shown + np.sqrt(shown)) - 1
        lifted = doubt * shown / (self.won + 1) - 1
        return np.maximum(np.column_stack([_SUNK_PRICE * sunk, lifted]), 0)
