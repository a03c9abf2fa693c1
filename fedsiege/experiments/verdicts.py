"""What the defense made of each client, round after round."""

from typing import Any

import numpy as np
import torch

from fedsiege.core.roster import Roster
from fedsiege.experiments.detection import auc, detection
from fedsiege.protocol.defense import Aggregate

# Scores are added up and stored as JSON, so an infinite one becomes this.
_HIGHEST_SCORE = 1e300


class Verdicts:
    def __init__(self, roster: Roster) -> None:
        self._malicious = roster.malicious
        self.totals = torch.zeros(6, len(roster), dtype=torch.float64)
        """Per client id: rounds present, weighed and scored; total weight, rejections and score."""

    def add(self, aggregate: Aggregate, roster: Roster, *, counted: bool) -> dict[str, float]:
        """Note a round, and give its detection rates."""
        honest, attackers = roster.honest, roster.attackers
        rounds, weighed, scored, weight, rejected, score = self.totals.numpy()
        everyone, rates = len(roster) == len(rounds), dict[str, float]()
        present = slice(None) if everyone else np.concatenate([honest, attackers])
        rounds[present] += 1
        if counted and aggregate.weights is not None:
            weighed[present] += 1
            weight[present] += aggregate.weights[present]
        if aggregate.rejected is not None:
            rejected[present] += counted * aggregate.rejected[present]
            rates |= detection(aggregate.rejected, honest, attackers)
        if aggregate.scores is not None:
            scores = aggregate.scores[present].astype(float).clip(-_HIGHEST_SCORE, _HIGHEST_SCORE)
            if len(attackers):
                rates |= auc("round_auc", scores, self._malicious[present])
            if counted:
                scored[present] += ~np.isnan(scores)
                score[present] += np.where(np.isnan(scores), 0, scores)
        return rates

    @property
    def most_rounds(self) -> int:
        """How many rounds the busiest client took part in."""
        return int(self.totals[0].max())

    @property
    def judged(self) -> bool:
        return bool(self.totals[1:3].any())

    def table(self, names: list[str]) -> dict[str, list[Any]]:
        """Columns with a line for each client that was weighed or scored."""
        _, weighed, scored, weight, rejected, score = self.totals.numpy()
        seen = np.flatnonzero(weighed + scored)

        def means(totals: np.ndarray, counts: np.ndarray) -> list[float | None]:
            pairs = zip(totals[seen].tolist(), counts[seen].tolist(), strict=True)
            return [total / count if count else None for total, count in pairs]

        return {
            "client": [names[client] for client in seen],
            "malicious": self._malicious[seen].tolist(),
            "weight": means(weight, weighed),
            "rejected": means(rejected, weighed),
        } | ({"score": means(score, scored)} if scored.any() else {})

    def metrics(self) -> dict[str, float]:
        scored, score = self.totals.numpy()[[2, 5]]
        seen = scored > 0
        return auc("detection_auc", score[seen] / scored[seen], self._malicious[seen])
