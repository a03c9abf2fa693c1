"""What an attack is, and what it is allowed to know."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.errors import FedsiegeError, InputError
from fedsiege.core.methods import Method, Need, State
from fedsiege.core.seeds import generator
from fedsiege.protocol.network import NetworkView, RecommenderView
from fedsiege.updates.parts import Parts
from fedsiege.updates.rows import Updates

PROMOTION_ROWS = 60
_HOOKS = "poison_images", "poison_profiles", "backdoor_test"


class Knowledge(Enum):
    """What an attack may ask for, beyond the global model and the public protocol."""

    OWN_DATA = "its own data"
    """Allows `context.own()`."""
    POPULARITY = "item popularity"
    """Allows `context.popularity()`."""
    PUBLIC_INTERACTIONS = "a sample of interactions"
    """Allows `context.public_interactions(share)`."""
    HONEST_UPDATES = "the honest updates"
    """Allows `context.honest()`."""
    DEFENSE = "the defense"
    """Allows `context.try_defense(forged)`."""


_OF_ITEMS = Knowledge.POPULARITY, Knowledge.PUBLIC_INTERACTIONS


def _declared(knows: object) -> Collection[object]:
    return knows if isinstance(knows, Collection) else ()


class Trial(NamedTuple):
    """What the defense would do with some forged rows."""

    step: Tensor
    """The aggregate, groups x width."""
    weights: ndarray | None
    """Per client id, where the defense has them."""
    rejected: ndarray | None
    """Per client id, where the defense has them."""


class Profiles(NamedTuple):
    """Recommender clients' training data. Client k's pairs are `offsets[k]:offsets[k + 1]`."""

    offsets: ndarray
    """Where each client's pairs start, and the last one's end."""
    positives: ndarray
    """int32 items."""
    negatives: ndarray | None = None
    """int32, one for each positive; or None to draw them as an honest client does."""


class Popularity(NamedTuple):
    """How often the items are used."""

    degrees: ndarray
    """Training interactions per item."""
    largest_upload: int
    """The most rows that an honest client sent this round."""

    def ranked(self) -> ndarray:
        """The items from the most used. A tie goes to the lower index."""
        return (-self.degrees).argsort(kind="stable")


@dataclass(frozen=True)
class AttackContext:
    """What the attackers have in one round. Asking for undeclared knowledge is an error."""

    round: int
    """From 1."""
    attackers: ndarray
    """The ascending ids of the attackers who take part in this round."""
    all_attackers: ndarray
    """The ascending ids of all attackers, whether or not they take part."""
    clients: int
    """How many clients take part, attackers included."""
    population: int
    """How many clients there are. Client ids are below this."""
    model: Tensor
    """The global model, groups x width. Do not change it."""
    state: State
    """A dict of the attack's own, kept between rounds and in checkpoints."""
    seed: int
    granted: dict[Knowledge, Callable[..., Any]]
    server_rate: float = 1.0
    """The model moves by this times the aggregate."""
    weight_decay: float = 0.0
    """An honest row for group g includes `-weight_decay * model[g]`."""
    targets: ndarray | None = None
    """The items to promote."""
    row_budget: int | None = None
    """The rows that each attacker may send. Beyond it, the simulator keeps the longest."""
    recommender: RecommenderView | None = None
    """The recommender's score, for any users and item vectors."""
    reference: Tensor | None = None
    """The server's own update, if its defense uses one and the attack knows the defense."""
    shared: "AttackContext | None" = None
    """The same round for the recommender's shared weights, as a model of one group."""
    network: NetworkView | None = None
    """The image model's layout, and a way to run it."""

    def rng(self, purpose: str = "") -> np.random.Generator:
        """A new generator for this round's draws."""
        return generator(self.seed, f"attack {purpose}", self.round)

    def fixed_rng(self, purpose: str = "") -> np.random.Generator:
        """A new generator that draws the same in every round."""
        return generator(self.seed, f"attack {purpose}")

    def own(self) -> Updates:
        """What the attackers would send after training on their own, perhaps poisoned, data."""
        return self._ask(Knowledge.OWN_DATA)

    def honest(self) -> Updates:
        """This round's honest updates. Do not change them."""
        return self._ask(Knowledge.HONEST_UPDATES)

    def popularity(self) -> Popularity:
        """How often each item is used."""
        return self._ask(Knowledge.POPULARITY)

    def public_interactions(self, share: float) -> Profiles:
        """A share of the training pairs, the same in every round, with a profile for every user."""
        return self._ask(Knowledge.PUBLIC_INTERACTIONS, share)

    def try_defense(self, forged: Updates) -> Trial:
        """Run a copy of the defense on the honest updates and these."""
        return self._ask(Knowledge.DEFENSE, forged)

    def all_send(self, rows: Tensor | ndarray) -> Updates:
        """Every attacker sends `rows[g]` to every group g."""
        rows = self._as_rows(rows, len(self.model), "all_send takes one row per group")
        groups = np.arange(len(self.model), dtype=np.int32)
        return self._to_every_group(rows, np.repeat(groups, len(self.attackers)))

    def each_sends(self, rows: Tensor | ndarray) -> Updates:
        """The k-th attacker sends `rows[g, k]` to every group g."""
        count = len(self.model) * len(self.attackers)
        rows = self._as_rows(rows, count, "each_sends takes one row per group and attacker")
        return self._to_every_group(rows, np.arange(count, dtype=np.int32))

    def some_send(self, rows: Tensor | ndarray, clients: ndarray, groups: ndarray) -> Updates:
        """Client `clients[i]` sends `rows[i]` to group `groups[i]`."""
        shape = self.population, len(self.model)
        rows = self._as_rows(rows, len(clients), "some_send takes one row per entry of `clients`")
        return Updates.sparse(rows, clients, groups, shape)

    def none_send(self) -> Updates:
        """No attacker sends anything."""
        nobody, offsets = self.attackers[:0], np.zeros(len(self.model) + 1, np.int64)
        return Updates(self.model[:0], nobody, nobody, offsets, self.population)

    def _as_rows(self, given: Tensor | ndarray, count: int, rule: str) -> Tensor:
        rows = given if isinstance(given, Tensor) else torch.from_numpy(np.array(given, float))
        width = self.model.shape[1]
        if rows.shape[-1:] != (width,) or rows.numel() != count * width:
            raise InputError(f"{rule}, here {count} x {width}, and was given {tuple(rows.shape)}")
        return rows.detach().to(self.model).reshape(count, width).contiguous()

    def _to_every_group(self, values: Tensor, source: ndarray) -> Updates:
        groups = len(self.model)
        offsets = np.arange(groups + 1) * len(self.attackers)
        return Updates(values, source, np.tile(self.attackers, groups), offsets, self.population)

    def _ask(self, knowledge: Knowledge, *arguments: object) -> Any:
        if knowledge not in self.granted:
            raise FedsiegeError(
                f"to use {knowledge.value}, add {knowledge} to the attack's `knows`"
            )
        return self.granted[knowledge](*arguments)


class Attack(Method):
    """Decides what the attackers send. Data poisoning alone needs only the `poison_` hooks."""

    knows: ClassVar[tuple[Knowledge, ...]] = ()
    """What it may ask of its context. Anything else is refused."""
    promotes: ClassVar[bool] = False
    """Whether it pushes target items, so that exposure is measured."""
    default_row_budget: ClassVar[int | None] = None
    """The rows that each attacker may send: with none given, 60 if it promotes, or else all."""
    sends_distinct_rows: ClassVar[bool] = False
    """Whether each attacker sends its own row to every item, for the estimate of memory."""
    sends_few_rows: ClassVar[bool] = False
    """Whether each sends no more rows than the busiest user could, for the same estimate."""

    @classmethod
    def rows_allowed(cls) -> int | None:
        return cls.default_row_budget or (PROMOTION_ROWS if cls.promotes else None)

    @classmethod
    def has_trigger(cls) -> bool:
        """Whether it plants a backdoor, so that its success is measured."""
        return cls.backdoor_test is not Attack.backdoor_test

    @classmethod
    def all_needs(cls) -> tuple[Need, ...]:
        about_items = cls.promotes or any(kind in _OF_ITEMS for kind in _declared(cls.knows))
        return (*cls.needs, Need.ITEMS) if about_items else cls.needs

    def slip(self) -> str | None:
        knows: object = self.knows
        if not isinstance(knows, Collection) or not all(isinstance(k, Knowledge) for k in knows):
            return "must set `knows` to a tuple of Knowledge; one alone needs a comma after it"
        if type(self).forge is not Attack.forge:
            return None
        has_data = Knowledge.OWN_DATA in knows
        if lack := self._lacks(Attack, "forge", *_HOOKS):
            # With its own data and no code at all, it is an attacker who behaves.
            return lack if not has_data or self._own_functions(Attack) else None
        return None if has_data else "has no `forge`, so add Knowledge.OWN_DATA to its `knows`"

    def forge(self, context: AttackContext) -> Updates:
        """The attackers' rows for this round."""
        return context.own()

    def forge_parts(self, context: AttackContext) -> Parts[Updates]:
        """Their rows for the items and for `context.shared`. Called only where there is one.

        An attack on any model meets the shared weights as it would an image model. One that is
        about items sends its own update to them, if it trains, and otherwise nothing.
        """
        assert context.shared is not None
        items = self.forge(context)
        if Need.ITEMS not in self.all_needs():
            return Parts(items, self.forge(context.shared))
        return Parts(items, context.shared.own() if Knowledge.OWN_DATA in self.knows else None)

    def poison_images(
        self, images: Tensor, labels: Tensor, classes: int, brightest: Tensor
    ) -> tuple[Tensor, Tensor]:
        """New versions of an attacker's training images (N x C x H x W) and labels."""
        return images, labels

    def backdoor_test(
        self, images: Tensor, labels: Tensor, classes: int, brightest: Tensor
    ) -> tuple[Tensor, Tensor] | None:
        """Triggered test images and the labels that count as a success, if it has a trigger."""
        return None

    def poison_profiles(self, own: Profiles, users: Tensor, context: AttackContext) -> Profiles:
        """New training pairs for `context.all_attackers`, whose private vectors are `users`."""
        return own
