"""What an item's exposure is worth: is it shown to the users who touch it, and only so widely?

Attackers may hold most of an item's rows, but not most of the users to whom it is shown.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray
from numpy.random import Generator
from torch import Tensor

from fedsiege.defenses.tailguard.loyalty import Loyalty
from fedsiege.updates.matrices import top_items
from fedsiege.updates.pulls import Pulls

EVERY = 4
"""Rounds between surveys."""
_SAMPLE = 256
_DEPTH = 64
"""How far down each sampled user's ranking a survey looks."""
_MEMORY = 0.88
"""What a survey of a whole sample leaves of the earlier ones."""
_SUNK_PRICE = 4.0


class Survey(NamedTuple):
    """A line for each voter."""

    tastes: Tensor
    weights: ndarray
    ranked: ndarray
    """Its top items."""
    votes: ndarray
    """For those of them to which it has always sent a row."""
    usual_votes: float
    """How many items the median voter votes for, and at least 1."""

    @classmethod
    def take(
        cls, pulls: Pulls, places: Tensor, weights: ndarray, loyalty: Loyalty | None, rng: Generator
    ) -> "Survey":
        """Rank the items by the tastes of some of the clients that have weight."""
        voters = np.flatnonzero(weights)
        voters = rng.choice(voters, min(_SAMPLE, len(voters)), replace=False)
        tastes, weights = pulls.tastes[voters], weights[voters, None]
        # A model that has overflowed can leave places unfilled.
        ranked = np.maximum(top_items(tastes, places, _DEPTH)[1], 0)
        loyal = loyalty is None or loyalty.kept(voters, ranked)
        hits = pulls.updates.has_rows(voters, ranked, among=loyal)
        counts = np.maximum(hits.sum(1, keepdims=True), 1)
        usual = float(np.median(counts))
        # Whoever touches more than the median voter does splits the same say more finely.
        return cls(tastes, weights, ranked, hits * (weights * np.minimum(usual / counts, 1)), usual)

    def expected(self) -> ndarray:
        """The votes that usual items would have won at each voter's ranks."""
        # Decoys that fill a rank must not lower its standard, so it is at least the next rank's.
        by_rank = np.maximum.accumulate(self.votes.mean(0)[::-1])[::-1]
        return np.asarray(by_rank * (self.weights / self.weights.mean()))


class Votes(NamedTuple):
    """Per item, over the recent surveys."""

    won: ndarray
    """From the users who ranked it high and had touched it."""
    exposure: ndarray
    """What usual items would have won at those ranks."""

    def add(self, survey: Survey) -> None:
        for totals, new in zip(self, (survey.votes, survey.expected()), strict=True):
            totals *= _MEMORY ** (len(new) / _SAMPLE)
            totals += np.bincount(survey.ranked.ravel(), new.ravel(), len(totals))

    def due(self, by_popularity: ndarray) -> ndarray:
        """The k-th most popular item is due the k-th highest exposure."""
        due = np.empty(len(by_popularity))
        due[by_popularity] = np.sort(self.exposure)[::-1]
        return due

    def prices(self, due: ndarray, doubt: float) -> ndarray:
        """Items x 2: the price of sinking one shown too little, and of lifting one too much."""
        shown = self.exposure + 1
        sunk = doubt * (due + 1) / (shown + np.sqrt(shown)) - 1
        lifted = doubt * shown / (self.won + 1) - 1
        return np.maximum(np.column_stack([_SUNK_PRICE * sunk, lifted]), 0)
