"""Who takes part, and who is malicious. Only the simulator holds this."""

from dataclasses import dataclass
from functools import cached_property
from math import floor

import numpy as np
from numpy import ndarray

from fedsiege.core.errors import InputError
from fedsiege.core.options import RunOptions
from fedsiege.core.seeds import generator

FEW_CLIENTS = 10_000
"""Up to this many, a pass over everyone is quicker than the bookkeeping that would avoid it."""


@dataclass(frozen=True)
class Roster:
    """Client ids, ascending. Attackers get random ids, so that no tie-break can favour anyone."""

    honest: ndarray
    attackers: ndarray
    assumed: int
    """How many attackers the defense is told of."""

    @classmethod
    def draw(cls, population: int, attackers: int, assumed: int, seed: int) -> "Roster":
        ids = generator(seed, "attackers").permutation(population).astype(np.int32)
        return cls(np.sort(ids[attackers:]), np.sort(ids[:attackers]), assumed)

    def __len__(self) -> int:
        return len(self.honest) + len(self.attackers)

    @cached_property
    def malicious(self) -> ndarray:
        """Per client id, of a roster of everyone."""
        return np.isin(np.arange(len(self)), self.attackers)

    def behaving(self) -> "Roster":
        """The same clients in a round with no attack, where all of them count as honest."""
        return Roster(np.union1d(self.honest, self.attackers), self.attackers[:0], self.assumed)

    def sample_uniformly(self, participation: float, seed: int, round: int) -> "Roster":
        """That share of everyone. A round may have no attacker or many, and nobody is told."""
        count = _nearest(participation * len(self))
        if not count:
            raise InputError(
                f"a participation of {participation:g} rounds to none of the {len(self)} clients"
            )
        drawn = _draw(len(self), count, generator(seed, "participants", round)).astype(np.int32)
        honest, attackers = drawn[~self.malicious[drawn]], drawn[self.malicious[drawn]]
        return Roster(honest, attackers, _nearest(participation * self.assumed))

    def participants(self, options: RunOptions, round: int) -> "Roster":
        draw = self.sample_uniformly if options.sampling == "uniform" else self.sample
        return draw(options.participation, options.seed, round)

    def sample(self, participation: float, seed: int, round: int) -> "Roster":
        """A round's participants: that share of the honest clients, and of the attackers."""
        if participation == 1:
            return self

        def some(ids: ndarray, purpose: str) -> ndarray:
            count = _nearest(participation * len(ids))
            if len(ids) and not count:
                raise InputError(
                    f"a participation of {participation:g} rounds to none of the "
                    f"{len(ids)} {purpose} in a round; raise it, or use --sampling uniform"
                )
            return ids[_draw(len(ids), count, generator(seed, purpose, round))]

        honest, attackers = some(self.honest, "honest clients"), some(self.attackers, "attackers")
        return Roster(honest, attackers, _nearest(participation * self.assumed))


def attacker_count(exact: float, share: float, among: str) -> int:
    """Round down, forgiving the error in a product such as 0.29 * 100."""
    count = floor(exact + 1e-9)
    if share and not count:
        raise InputError(f"a malicious share of {share:g} with {among} rounds to no attacker")
    return count


def _draw(among: int, count: int, rng: np.random.Generator) -> ndarray:
    """Distinct places, ascending."""
    if among <= FEW_CLIENTS:
        return np.sort(rng.permutation(among)[:count])
    return np.sort(rng.choice(among, count, replace=False, shuffle=False))


def _nearest(number: float) -> int:
    return floor(number + 0.5)
