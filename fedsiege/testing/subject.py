"""A defense under test, and the made-up rounds that it is sent."""

from contextlib import suppress
from dataclasses import dataclass, replace
from math import ceil
from typing import ClassVar

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.errors import InputError
from fedsiege.core.options import TrackName
from fedsiege.protocol.defense import Aggregate
from fedsiege.protocol.server import Server
from fedsiege.updates.rows import Updates

CLIENTS, ASSUMED, ITEMS, WIDTH = 23, 3, 4, 12
ROUNDS = 2
TOLERANCE = 1e-3
LENGTH = 0.8
"""Of an honest row, about."""


class TinyClassifier:
    """The network of the dense rounds: one linear layer, with `WIDTH` weights in all."""

    tensors: ClassVar = {"weight": (3, 3), "bias": (3,)}
    image_shape = (1, 1, 3)

    def logits(self, weights: Tensor, images: Tensor) -> Tensor:
        return images.flatten(1) @ weights[:9].view(3, 3).T + weights[9:]


@dataclass(frozen=True)
class Round:
    """Who sends what, in a form that is easy to change."""

    rows: ndarray
    """Clients x groups x width."""
    sent: ndarray
    """Clients x groups."""
    centres: ndarray
    """Groups x width: what honest rows lie around, and the trusted reference."""
    assumed: int = ASSUMED

    @classmethod
    def draw(cls, groups: int, seed: int = 0) -> "Round":
        rng = np.random.default_rng([groups, seed])
        # As in matrix factorisation, an upload is one direction, pushed or pulled for each item.
        direction = rng.normal(size=WIDTH)
        direction *= LENGTH / np.linalg.norm(direction)
        centres = np.outer((-1) ** np.arange(groups), direction)
        rows = centres + 0.04 * rng.normal(size=(CLIENTS, groups, WIDTH))
        sent = np.ones((CLIENTS, groups), bool)
        if groups > 1:
            # Each of a few clients leaves out one item.
            sent[np.arange(5, 11), np.arange(6) % (groups - 1)] = False
        return cls(rows.astype(np.float32), sent, centres.astype(np.float32))

    def updates(self) -> Updates:
        clients, groups = np.nonzero(self.sent)
        rows = torch.from_numpy(self.rows[clients, groups])
        return Updates.sparse(rows, clients, groups, (len(self.sent), len(self.centres)))

    def with_rows(self, clients: slice, value: float | ndarray) -> "Round":
        rows = self.rows.copy()
        rows[clients] = value
        return replace(self, rows=rows)

    def about_zero(self) -> "Round":
        """Rows of about the same length that share no direction, as late in training."""
        return replace(self, rows=6 * (self.rows - self.centres), centres=0 * self.centres)


@dataclass(frozen=True)
class Subject:
    """A defense on one track, at one scope."""

    server: Server
    track: TrackName
    share: float = 0.5

    @property
    def place(self) -> str:
        return "dense" if self.track == "image" else f"per {self.server.scope}"

    def draw(self, seed: int = 0) -> Round:
        return Round.draw(1 if self.track == "image" else ITEMS, seed)

    def most_tolerated(self) -> int:
        """The most attackers, short of `share`, that the whole chain may be told of."""
        for assumed in range(ceil(self.share * CLIENTS) - 1, ASSUMED, -1):
            with suppress(InputError):
                self.server.check(CLIENTS, assumed, ROUNDS)
                return assumed
        return ASSUMED

    def play(self, round: Round, updates: Updates | None = None, seed: int = 0) -> list[Aggregate]:
        """The answers of a new server that is sent this round a few times."""
        server = replace(self.server, seed=seed)
        answers = []
        for number in range(1, ROUNDS + 1):
            given = round.updates() if updates is None else _copy(updates)
            answers.append(ask(server, round, given, number, *model_and_reference(round)))
        return answers

    def steps(self, round: Round, updates: Updates | None = None, seed: int = 0) -> ndarray:
        return np.stack([answer.step.numpy() for answer in self.play(round, updates, seed)])

    def scores(self, round: Round, seed: int = 0) -> ndarray | None:
        return self.play(round, seed=seed)[-1].scores

    def differs(self, round: Round, other: ndarray) -> float:
        """How far `other` is from the round's first steps; 0 if rounding or chance explains it."""
        steps = self.steps(round)[: len(other)]
        gap = largest_gap(steps, other)
        if gap <= TOLERANCE:
            return 0
        reruns = (self.steps(round, seed=seed)[: len(other)] for seed in range(1, 5))
        return 0 if gap <= 2 * max(largest_gap(steps, rerun) for rerun in reruns) < np.inf else gap


def ask(
    server: Server, round: Round, updates: Updates, number: int, model: Tensor, reference: Tensor
) -> Aggregate:
    trusted = reference if server.defense.needs_reference else None
    with np.errstate(all="ignore"):
        return server.aggregate(updates, round.assumed, number, model, trusted)


def model_and_reference(round: Round) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(round.centres[:, ::-1].copy()), torch.from_numpy(round.centres.copy())


def _copy(updates: Updates) -> Updates:
    return replace(updates, values=updates.values.clone())


def largest_gap(a: ndarray, b: ndarray) -> float:
    """The greatest difference, where a NaN differs from everything."""
    return float(np.nan_to_num(np.abs(a.astype(np.float64) - b), nan=np.inf, posinf=np.inf).max())
