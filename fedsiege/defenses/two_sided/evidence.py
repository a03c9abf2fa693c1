"""What speaks against each member: its strongest signal, from this round and its past."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from fedsiege.defenses.two_sided.history import History


class Signal(NamedTuple):
    """One side of a measure. The gain's sign says which."""

    measure: str
    gain: float


# Attackers can make an honest client long, astray or contrary, so those count less.
SIGNALS = {
    "far": Signal("length", 0.4),
    "astray": Signal("agreement", -0.6),
    "contrary": Signal("heading", -0.6),
    "central": Signal("heading", 1.0),
    "odd": Signal("oddness", 1.0),
    "peaked": Signal("peak", 0.7),
    "bland": Signal("offset", -0.5),
    "private": Signal("privacy", 0.7),
    "noisy": Signal("kinship", -1.0),
}
# A round alone counts this much, so that a clean past is no cover.
_AT_ONCE = 0.6


class Evidence(NamedTuple):
    signals: dict[str, ndarray]
    scores: ndarray
    """Each member's strongest signal, or 0."""

    @classmethod
    def of(
        cls, deviations: Mapping[str, ndarray], history: History, signals: Mapping[str, Signal]
    ) -> "Evidence":
        """From this round's deviations, by measure. One that is not given counts as 0."""
        usual, strengths = np.zeros(len(history.members)), {}
        for name, (measure, gain) in signals.items():
            now = deviations.get(measure, usual)
            remembered = history.with_round(measure, now)
            strengths[name] = np.maximum(gain * remembered, gain * _AT_ONCE * now)
        return cls(strengths, np.max([usual, *strengths.values()], axis=0))

    def reasons(self, rejected: ndarray) -> dict[str, int]:
        """How many of the rejected had each signal as their strongest."""
        strongest = np.argmax([signal[rejected] for signal in self.signals.values()], axis=0)
        return {name: int((strongest == place).sum()) for place, name in enumerate(self.signals)}
