"""Each client's deviations over the rounds in which it took part."""

import numpy as np
from numpy import ndarray

from fedsiege.core.methods import State
from fedsiege.defenses.two_sided.measures import MEASURES
from fedsiege.updates.members import Members

# One wild round should not outweigh all that follow it.
_MOST_REMEMBERED = 10.0


class History:
    """Fading sums with their signs, so that chance cancels and a steady push adds up."""

    def __init__(self, state: State, members: Members, memory: float) -> None:
        self._state, self.members = state, members
        # Per item, a client has a row in many groups, and no one record.
        self._kept = members.groups == 1
        # A line for each measure's sum, and a last one for the weight of the rounds.
        self._past = np.zeros((len(MEASURES) + 1, 1))
        if self._kept:
            self._past = memory * self._table()[:, members.clients]

    def with_round(self, measure: str, deviations: ndarray) -> ndarray:
        """This round's deviations for a newcomer, and towards twice their mean with more rounds."""
        total = self._past[MEASURES.index(measure)] + _bounded(deviations)
        return total / (1 + self._past[-1] / 2)

    def record(self, deviations: dict[str, ndarray]) -> None:
        if self._kept:
            for measure, found in deviations.items():
                self._past[MEASURES.index(measure)] += _bounded(found)
            self._past[-1] += 1
            self._table()[:, self.members.clients] = self._past

    def _table(self) -> ndarray:
        table = np.asarray(self._state.get("deviations", np.zeros((len(MEASURES) + 1, 0))))
        if (missing := self.members.population - table.shape[1]) > 0:
            table = np.pad(table, [(0, 0), (0, missing)])
        self._state["deviations"] = table
        return table


def _bounded(deviations: ndarray) -> ndarray:
    return deviations.clip(-_MOST_REMEMBERED, _MOST_REMEMBERED)
