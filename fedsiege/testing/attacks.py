"""What every attack must do, as checks that run on any attack, with any test runner."""

from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.errors import FedsiegeError, UnsupportedError
from fedsiege.core.methods import Need, State
from fedsiege.core.options import TrackName
from fedsiege.protocol.attack import Attack
from fedsiege.protocol.catalogues import ATTACKS
from fedsiege.testing.made_up import ATTACKERS, MadeUpRound, play_parts
from fedsiege.testing.selection import without
from fedsiege.updates.parts import Parts

_ROUNDS = (1, 2, 3)
_CLASSES = 10


class _Model(NamedTuple):
    name: str
    track: TrackName
    shares_weights: bool = False

    def suits(self, attack: Attack) -> bool:
        unmet = self.shares_weights and Need.DOT_PRODUCT in attack.all_needs()
        return not (unmet or attack.refusal_of(self.track))

    def draw(
        self, number: int = 1, attackers: ndarray = ATTACKERS, honest: int = 20
    ) -> Parts[MadeUpRound]:
        tracks: Parts[TrackName] = Parts(self.track, "image" if self.shares_weights else None)
        return tracks.map(lambda track: MadeUpRound.draw(track, number, attackers, honest))


_MODELS = _Model("image", "image"), _Model("rec", "rec"), _Model("rec, shared weights", "rec", True)


def check_attack(attack: object, *, skip: Collection[str] = ()) -> None:
    """Raise an `AssertionError` that lists each check that the attack fails, and how.

    `attack` is whatever `fedsiege.run` takes. `skip` names checks that it fails by design, such
    as "finite"; `CHECKS` has the names. A breach of the threat model fails under any check.
    """
    checks = without(skip, CHECKS)
    method = ATTACKS.build(attack)
    label, models = ATTACKS.describe(method), [model for model in _MODELS if model.suits(method)]
    if not models:
        raise UnsupportedError(f"{label} refuses both tracks")
    failures: dict[tuple[str, str], str] = {}
    for (name, check), model in product(checks.items(), models):
        try:
            problem = next(check(method, model), None)
        except FedsiegeError as error:
            problem = str(error)
        if problem:
            failures.setdefault((model.track, problem), f"  {name} ({model.name}): {problem}")
    if failures:
        lines = [f"{label} breaks the contract of an attack:", *failures.values()]
        raise AssertionError("\n".join(lines))


def _threat_model(attack: Attack, model: _Model) -> Iterator[str]:
    """It asks only for what it declares, and sends only from the attackers who take part."""
    states = _new_states()
    for number, attackers in enumerate((ATTACKERS[1:3], ATTACKERS, ATTACKERS[:1]), 1):
        for forged in play_parts(model.draw(number, attackers), attack, states).present():
            if forged.values.dtype != torch.float32 or not forged.values.is_contiguous():
                yield "its rows must be a contiguous tensor of the model's dtype"


def _unchanged(attack: Attack, model: _Model) -> Iterator[str]:
    """The honest updates, the model and its own clean data are left as they were."""
    states = _new_states()
    for number in _ROUNDS:
        rounds = model.draw(number)
        given = [pair for round in rounds.present() for pair in _given(round).items()]
        before = [numbers.copy() for _, numbers in given]
        play_parts(rounds, attack, states)
        for (name, now), then in zip(given, before, strict=True):
            if not np.array_equal(now, then):
                yield f"it changed {name}"


def _repeatable(attack: Attack, model: _Model) -> Iterator[str]:
    """A round depends on the seed and on `context.state` alone, so that a checkpoint resumes."""
    states = _new_states()
    for number in _ROUNDS:
        saved = deepcopy(states)
        first = _outcome(attack, model.draw(number), states)
        again = _outcome(attack, model.draw(number), saved)
        if len(first) != len(again) or not all(map(_same, first, again)):
            yield "one round came out two ways; draw from context.rng and remember in context.state"
        for key, value in (entry for state in states.present() for entry in state.items()):
            is_array = isinstance(value, Tensor | ndarray | np.generic) and value.dtype != object
            if not (is_array or isinstance(value, int | float | str | None)):
                yield f"state[{key!r}] must be a tensor, an array of numbers, a number or text"


def _finite(attack: Attack, model: _Model) -> Iterator[str]:
    """Its rows are finite, even for a group with one honest row or none, or equal rows."""
    zeros = model.draw()
    zeros.map(lambda round: round.honest.values.zero_())
    cases = {
        "an ordinary round": model.draw(),
        "one honest client": model.draw(honest=1),
        "two honest clients": model.draw(honest=2),
        "honest rows of zeros": zeros,
    }
    for name, rounds in cases.items():
        forged = play_parts(rounds, attack, _new_states())
        if not all(part.rows().isfinite().all() for part in forged.present()):
            yield f"{name} gave rows that are not finite"


def _images(attack: Attack, model: _Model) -> Iterator[str]:
    """The image hooks return images of the same shape, each with a valid label."""
    pixels = np.random.default_rng(0).random((2 * _CLASSES, 1, 28, 28), np.float32)
    for hook in (attack.poison_images, attack.backdoor_test) if model.track == "image" else ():
        clean = torch.tensor(pixels), torch.arange(len(pixels)) % _CLASSES
        if answer := hook(*clean, _CLASSES, torch.ones(1)):
            images, labels = answer
            if images.shape[1:] != pixels.shape[1:] or labels.shape != images.shape[:1]:
                yield f"{hook.__name__} must return images of the same shape, and a label for each"
            if not np.isin(labels, range(_CLASSES)).all():
                yield f"{hook.__name__} returned labels outside 0 to {_CLASSES - 1}"


CHECKS: dict[str, Callable[[Attack, _Model], Iterator[str]]] = {
    "threat-model": _threat_model,
    "unchanged": _unchanged,
    "repeatable": _repeatable,
    "finite": _finite,
    "images": _images,
}


def _new_states() -> Parts[State]:
    return Parts({}, {})


def _given(round: MadeUpRound) -> dict[str, ndarray]:
    return {
        "the honest rows": round.honest.values.numpy(),
        "the honest rows' order": round.honest.source,
        "the honest clients' ids": round.honest.clients,
        "the model": round.model.numpy(),
    } | ({"its own profiles": round.profiles.positives} if round.profiles else {})


def _outcome(attack: Attack, rounds: Parts[MadeUpRound], states: Parts[State]) -> list[ndarray]:
    """All that the attack decides in a round: its rows, their senders, and its training pairs."""
    parts = play_parts(rounds, attack, states).present()
    sent = [each for part in parts for each in (part.rows().numpy(), part.clients, part.offsets)]
    return sent + rounds.main.trained_on


def _same(a: ndarray, b: ndarray) -> bool:
    return np.array_equal(a, b, equal_nan=True)
