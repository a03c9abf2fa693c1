"""What a defense is, what it sees, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.core.methods import Method, State
from fedsiege.core.options import Scope
from fedsiege.protocol.answers import check_rows, check_verdict, is_foreign
from fedsiege.protocol.local_loss import LocalLoss
from fedsiege.protocol.network import NetworkView
from fedsiege.updates.members import Members
from fedsiege.updates.rows import Updates
from fedsiege.updates.uploads import Uploads

Notes = dict[str, float | str]
"""Diagnostics that become columns of the round's record."""


@dataclass(frozen=True)
class Context:
    """All that a server knows besides the updates. Who is malicious is not here."""

    round: int
    """From 1."""
    randomness: np.random.Generator | Callable[[], np.random.Generator]
    """What `rng` comes from. Seeding costs as much as a small round, so it waits to be asked."""
    state: State
    """The method's own, kept between rounds."""
    model: Tensor | None = None
    """The global model, groups x width. `fedsiege.aggregate` has none."""
    reference: Tensor | None = None
    """The update from the server's trusted data, for a defense that `needs_reference`."""
    weight_decay: float = 0.0
    """An honest row for group g includes `-weight_decay * model[g]`."""
    scope: Scope = "item"
    """Whether the rule judges each item's rows, or whole uploads."""
    f: ndarray = field(default_factory=lambda: np.zeros(0, int))
    """The attackers to assume in each group that the rule judges, within what it tolerates."""
    rehearsal: bool = False
    """Whether an attacker is trying things on a copy of the defense, whose state is thrown away."""
    network: NetworkView | None = None
    """The image model's layout, and a way to run it."""
    items: int | None = None
    """Where lines of shared weights follow the items in the model: how many groups are items."""
    sample_counts: ndarray | None = None
    """Per client id, under `--weighting samples`."""

    @cached_property
    def rng(self) -> np.random.Generator:
        """Seeded by the run, the stage and the round."""
        return self.randomness() if callable(self.randomness) else self.randomness


@dataclass(frozen=True)
class Aggregate:
    """A defense's answer."""

    step: Tensor
    """Groups x width, and zero for a group with no rows."""
    weights: ndarray | None = None
    """Per client id: the mean weight of its rows, each against the mean for its group."""
    rejected: ndarray | None = None
    """Per client id: whether most of its rows got no weight."""
    notes: Notes = field(default_factory=dict)
    """Numbers or text that become columns of the round's record."""
    scores: ndarray | None = None
    """Per client id: how suspect it looks, where higher is worse, or NaN for no opinion."""


@dataclass(frozen=True)
class Verdict:
    """Per member: its weight in the average (0 or False rejects it), and a factor on it."""

    weights: ndarray
    """Per member: 0 or more. They need not add up to 1."""
    scales: ndarray | None = None
    """Per member: a factor on its rows, as for clipping."""
    notes: Notes = field(default_factory=dict)
    """Numbers or text that become columns of the round's record."""
    scores: ndarray | None = None
    """Per member: how suspect it looks, where higher is worse."""


class LocalPairs(NamedTuple):
    """The recommender clients that train in a round, and the pairs of items that they train on."""

    clients: ndarray
    """Their ids."""
    places: ndarray
    """The pairs of the client at place p are `offsets[p]:offsets[p + 1]`."""
    offsets: ndarray
    positives: ndarray
    negatives: ndarray


class Stage(Method):
    """A link of a chain such as `nnm+median`. It gets finite rows only, and never changes them."""

    weakness: ClassVar[str] = ""
    """What it does not stop, where that is by design."""
    compares_pairs: ClassVar[bool] = False
    """Whether it needs memory for the distances between all of a group's members."""

    def tolerated(self, rows: ndarray) -> ndarray:
        """The most attackers that may be assumed among this many rows."""
        return (rows - 1) // 2

    def check_server(self, network: NetworkView | None) -> None:
        """Raise `InputError`, before any training, if it needs a network and there is none."""

    def check(self, sizes: ndarray, rounds: int) -> None:
        """Raise `InputError`, before any training, if groups of up to these sizes cannot run."""


class Transform(Stage):
    """Rewrites each group's rows for the next stage."""

    keeps_clients: ClassVar[bool] = True
    """Whether each new row still stands for the one client whose id it bears."""

    def slip(self) -> str | None:
        return self._lacks(Transform, "apply")

    def apply(self, updates: Updates, context: Context) -> Updates:
        """Write this: the rows for the next stage, as from `updates.with_rows`."""
        raise NotImplementedError

    def checked_apply(self, updates: Updates, context: Context) -> Updates:
        answer = self.apply(updates, context)
        if is_foreign(self):
            check_rows(self, answer, updates)
        return answer

    def then_mean(self, updates: Updates, context: Context) -> Tensor:
        """The mean of what `apply` gives. A transform may find it without making the rows."""
        return self.checked_apply(updates, context).means()

    def rows_after(self, rows: ndarray) -> ndarray:
        """How many rows a group has afterwards."""
        return rows


class Defense(Stage):
    """Turns a round's updates into one step."""

    scopes: ClassVar[tuple[Scope, ...]] = ("item",)
    """Where it can judge a sparse round; the first is its default."""
    needs_reference: ClassVar[bool] = False
    """Whether it uses `context.reference`, the update from the server's trusted data."""
    rejects: ClassVar[bool] = False
    """Whether it turns clients away, so that detection metrics apply."""
    screened: ClassVar[bool] = True
    """Whether the server drops non-finite rows before it."""

    def slip(self) -> str | None:
        return self._lacks(Defense, "aggregate")

    def aggregate(self, updates: Updates, context: Context) -> Aggregate:
        """Write this: the round's step, with one row for each group."""
        raise NotImplementedError

    def weighs_samples(self) -> bool:
        """Whether it ends in an average that `context.sample_counts` weights."""
        return False

    def local_loss(self, model: Tensor, round: int, state: State) -> LocalLoss | None:
        """A further loss for this round's recommender clients, who then train by autograd.

        This runs on the clients, once a round, and `state` is theirs: `aggregate` never sees it.
        """
        return None

    def add_client_loss(
        self, upload: Updates, pairs: LocalPairs, model: Tensor, rng: np.random.Generator
    ) -> None:
        """The fast form of `local_loss`: add minus its gradient to the clients' rows, in place.

        This runs on the clients. Nothing that it sees may reach `aggregate`.
        """


class Selector(Defense):
    """A rule that selects or weights. Written once, it judges each item's rows or whole uploads."""

    scopes: ClassVar[tuple[Scope, ...]] = ("item", "client")
    rejects: ClassVar[bool] = True

    def slip(self) -> str | None:
        return self._lacks(Selector, "weigh", "aggregate")

    def weigh(self, members: Members, context: Context) -> Verdict:
        """Write this: a weight for each member."""
        raise NotImplementedError

    def weighs_samples(self) -> bool:
        own = type(self)
        return self.rejects and (own.combine, own.aggregate) == (
            Selector.combine,
            Selector.aggregate,
        )

    def combine(self, updates: Updates, verdict: Verdict, context: Context) -> Tensor:
        """The step, given a verdict on each row."""
        return updates.means(verdict.weights, verdict.scales)

    def aggregate(self, updates: Updates, context: Context) -> Aggregate:
        judged = members_of(updates, context)
        verdict = self.weigh(judged, context)
        if is_foreign(self):
            check_verdict(self, verdict, Verdict, len(judged))
        scales = None if verdict.scales is None else judged.of_rows(verdict.scales)
        on_rows = Verdict(judged.of_rows(verdict.weights), scales)
        if context.sample_counts is not None:
            counts = updates.of_clients(context.sample_counts)
            on_rows = Verdict(on_rows.weights * counts, scales)
        step = self.combine(updates, on_rows, context)
        weights, rejected = judged.by_client(verdict.weights)
        scores = None if verdict.scores is None else judged.client_means(verdict.scores)
        return Aggregate(step, weights, rejected if self.rejects else None, verdict.notes, scores)


def members_of(updates: Updates, context: Context) -> Members:
    """What the context's scope judges: each group's rows, or whole uploads."""
    return Uploads(updates) if context.scope == "client" else updates


class AnyShare:
    """For a stage that assumes no honest majority. List it first among the bases."""

    def tolerated(self, rows: ndarray) -> ndarray:
        return rows
