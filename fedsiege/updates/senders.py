"""The clients of one round, so that its bookkeeping need not cover everyone."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fedsiege.core.parallel import even_bounds, run_ranges, task_count
from fedsiege.core.roster import FEW_CLIENTS
from fedsiege.updates.backends.kernels import index


class Senders(NamedTuple):
    """A short list that holds every client with a member. Of a few clients, it lists them all."""

    ids: ndarray
    """Ascending."""
    places: ndarray
    """Each member's place in `ids`."""
    population: int

    @classmethod
    def of(cls, clients: ndarray, population: int) -> "Senders":
        if population <= FEW_CLIENTS:
            return cls(np.arange(population, dtype=np.int32), clients, population)
        ids, places = index.renumber(clients, population)
        return cls(ids, places, population)

    def totals(self, numbers: ndarray) -> ndarray:
        """Per listed client, the sum of its members' numbers."""
        out = np.zeros(len(self.ids))
        index.add_at(self.places, numbers, out)
        return out

    def counts(self) -> ndarray:
        """Per listed client, how many members it has."""
        return self.totals(np.ones(len(self.places), bool)).astype(np.int64)

    def spread(self, per_listed: ndarray) -> ndarray:
        """Give each member its listed client's number."""
        return gather(per_listed, self.places)

    def by_id(self, per_listed: ndarray, absent: float = 0) -> ndarray:
        """The same numbers per client id."""
        if len(self.ids) == self.population:
            return per_listed
        out = np.full(self.population, absent, per_listed.dtype)
        out[self.ids] = per_listed
        return out


def gather(table: ndarray, positions: ndarray) -> ndarray:
    out = np.empty(len(positions), table.dtype)
    run_ranges(index.gather, even_bounds(len(out), task_count(len(out))), table, positions, out)
    return out
