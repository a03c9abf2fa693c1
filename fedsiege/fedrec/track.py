"""A federated recommender: users keep their private parameters, and the server holds the rest."""

from collections.abc import Callable
from functools import cached_property
from math import ceil
from typing import Any

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.core.devices import choose_device, require_room
from fedsiege.core.errors import InputError, UnsupportedError
from fedsiege.core.memory import require_memory
from fedsiege.core.methods import Need, State
from fedsiege.core.roster import FEW_CLIENTS, Roster, attacker_count
from fedsiege.core.seeds import generator
from fedsiege.datasets.interactions import Interactions
from fedsiege.fedrec.cohort import Cohort, take_profiles
from fedsiege.fedrec.models.network import Network
from fedsiege.fedrec.options import RecOptions
from fedsiege.fedrec.pairs import Pairs
from fedsiege.fedrec.ranking import Scores
from fedsiege.fedrec.row_privacy import privatise
from fedsiege.fedrec.targets import choose_targets, needs_targets
from fedsiege.fedrec.trained import TrainedRecommender, check_if_own
from fedsiege.fedrec.view import View
from fedsiege.protocol.attack import Attack, AttackContext, Knowledge, Popularity, Profiles
from fedsiege.protocol.catalogues import ATTACKS, DEFENSES
from fedsiege.protocol.defense import Defense, LocalPairs
from fedsiege.protocol.local_loss import LocalLoss
from fedsiege.protocol.threat_model import checked_profiles
from fedsiege.updates.parts import Parts, joined
from fedsiege.updates.rows import Updates, offsets_of


class RecTrack:
    """The recommender's side of the run loop."""

    network_view = None
    sample_counts = None

    def __init__(
        self, data: Interactions, options: RecOptions, attack: Attack | None, defense: Defense
    ) -> None:
        self.data, self.options, self.attack, self.defense = data, options, attack, defense
        self._compromised = options.attackers == "compromised"
        attackers = self._attackers_at(options.malicious) if attack else 0
        told = options.assumed_malicious
        assumed = attackers if told is None else self._attackers_at(told)
        self.row_budget = options.row_budget or (attack.rows_allowed() if attack else None)
        self.device = choose_device(options.device)
        self._require_memory(attackers, options.dimension, options.dimension, 0)
        self.network = network = Network(options, data.items, self.device)
        self._require_memory(
            attackers, network.table.size, network.private.size, network.shared.size
        )
        check_if_own(network)
        self._check_needs()
        population = data.users + (0 if self._compromised else attackers)
        self.roster = Roster.draw(population, attackers, assumed, options.seed)
        self.model = network.new_table(generator(options.seed, "item vectors"))
        self.shared = network.new_shared()
        self.server_rate = options.item_rate(options.participation * data.users)
        self.shared_rate = None if self.shared is None else options.shared_rate
        self.weight_decay = options.row_decay
        self.targets: ndarray | None = None
        if needs_targets(options, attack):
            self.targets = choose_targets(data, options.targets, options.target_count, options.seed)
        self.client_states: list[State] = [{}]
        self._loss_of: tuple[int, LocalLoss | None] = 0, None
        self._build_cohorts()
        left_out = self.roster.attackers if self._compromised else self.roster.attackers[:0]
        model = Parts(self.model, self.shared)
        self._trained = TrainedRecommender(
            data, network, self.users.vectors, model, self.targets, left_out
        )
        self.ranking = self._trained.ranking
        if not len(self.ranking.whole.test):
            raise InputError(f"no user of {data.name} has an interaction to hold out")
        if not len(self.ranking.data.test):
            raise InputError("every user who would be evaluated attacks; raise --eval-users")
        self.quality_metrics = self._trained.quality_metrics

    def group_sizes(self, clients: int) -> ndarray:
        """About how many rows each item can get."""
        negatives = -(-len(self.data.train) * self.options.negative_count // self.data.items)
        share, attackers = self.options.participation, len(self.roster.attackers)
        drawn = attackers if self.options.sampling == "uniform" else 0
        rows = share * (self.ranking.degrees + 2 * negatives + drawn)
        # Who takes part is drawn anew in each round, so allow three standard deviations.
        rows = np.ceil(rows + 3 * np.sqrt(rows * (1 - share))).astype(np.int64)
        return np.minimum(rows + ceil(share * (attackers - drawn)), clients)

    def train(self, round: int, clients: ndarray) -> Parts[Updates]:
        if self._compromised or self.options.always_attacks or not self.attack:
            return self._train(self.users, round, clients)
        is_fake = self.roster.malicious[clients]
        real = self._train(self.users, round, clients[~is_fake])
        if not is_fake.any():
            return real
        return joined(real, self._train(self._cohorts["attackers"], round, clients[is_fake]))

    def train_attackers(self, context: AttackContext) -> Parts[Updates]:
        assert self.attack is not None
        cohort = self._cohorts["attackers"]
        poisons = type(self.attack).poison_profiles is not Attack.poison_profiles
        # A compromised user has one set of private parameters, whether it attacks or behaves.
        taken = cohort.ids if poisons else context.attackers
        if self._compromised:
            cohort.vectors[cohort.places[taken]] = self.users.vectors[taken]
        profiles = cohort.profiles
        if poisons:
            profiles = self.attack.poison_profiles(profiles, cohort.vectors, context)
            profiles = checked_profiles(profiles, len(cohort.ids), self.data.items)
        updates = self._train(cohort, context.round, context.attackers, profiles)
        if self._compromised:
            self.users.vectors[taken] = cohort.vectors[cohort.places[taken]]
        return updates

    def before_attack(self, roster: Roster) -> Roster:
        """Real users behave until then. Added attackers are fake users, who have not joined."""
        if self._compromised:
            return roster.behaving()
        return Roster(roster.honest, roster.attackers[:0], roster.assumed)

    def recommender(self, round: int) -> View:
        return View(self.network, self.shared, round)

    def step_factors(
        self, round: int, received: Updates, weights: ndarray | None
    ) -> ndarray | None:
        """What `--item-step` multiplies each item's aggregate by, unless that is 1."""
        rule = self.options.item_step
        if rule == "mean" or (rule == "damped" and self.options.participation == 1):
            return None
        # Noise and a defense's memory may move an item that has no rows.
        rows = np.maximum(received.sizes, 1)
        if rule == "damped" and weights is not None:
            # Rows that the defense turned away are no evidence, and must not undo the damping.
            senders = received.senders
            kept = received.totals(senders.spread(np.nan_to_num(weights[senders.ids]).clip(0, 1)))
            rows = np.where(received.sizes > 0, kept, 1)
        return self.recommender(round).item_steps(rows)

    def knowledge(self) -> dict[Knowledge, Callable[..., Any]]:
        return {
            Knowledge.POPULARITY: self._popularity,
            Knowledge.PUBLIC_INTERACTIONS: self._public_interactions,
        }

    def reference(self, round: int) -> Parts[Tensor]:
        """The trusted users' mean row per item, and zero for an item that none of them touched."""
        root = self._cohorts["root"]
        return self._train(root, round, root.ids).map(Updates.means)

    def scores(self) -> Scores:
        """The model's scores as they are now, for the users who are evaluated."""
        return self._trained.scores(self._tuned_users)

    def evaluate(self) -> dict[str, float]:
        return self._trained.evaluate(self._tuned_users)

    def trained(self) -> TrainedRecommender:
        return self._trained

    def baseline(self) -> dict[str, float]:
        return self.ranking.popularity_metrics()

    def describe(self) -> dict[str, Any]:
        counts = {"interactions": self.data.interactions, "attackers": len(self.roster.attackers)}
        facts: dict[str, Any] = self.ranking.facts() | counts
        if self.targets is not None:
            facts["targets"] = self.data.item_ids[self.targets].tolist()
        if self.shared is not None:
            facts["shared_weights"] = self.shared.shape[1]
        if self.options.server_rate is None:
            facts["server_rate"] = self.server_rate
        if not self.network.batches:
            facts["trained"] = "one user at a time"
        if self.options.leak_held_out:
            facts["name"] = f"{self.data.name} (held-out items leak into training)"
        if "user_sample" in facts:
            facts["name"] += f", evaluated on a sample of {facts['user_sample']:,} users"
        return facts

    def client_names(self) -> list[str]:
        if self._compromised:
            return self.data.user_ids.tolist()
        names = np.empty(len(self.roster), object)
        names[self.roster.honest] = self.data.user_ids
        names[self.roster.attackers] = [f"attacker {k}" for k in range(len(self.roster.attackers))]
        return names.tolist()

    def state(self) -> dict[str, Tensor]:
        model = {"items": self.model} | ({} if self.shared is None else {"shared": self.shared})
        return model | {name: cohort.vectors for name, cohort in self._cohorts.items()}

    def _build_cohorts(self) -> None:
        data, options, roster = self.data, self.options, self.roster
        # Writable copies have the same compiled type as the profiles of attackers.
        real, everyone = Profiles(data.offsets.copy(), data.train.copy()), np.arange(data.users)
        leaked = Profiles(data.test_offsets, data.test) if options.leak_held_out else None
        ids = everyone.astype(np.int32) if self._compromised else roster.honest
        self.users = Cohort("users", real, ids, len(roster), self.network, leaked)
        self._cohorts = {"users": self.users}

        def add(name: str, copied: ndarray, ids: ndarray) -> None:
            profiles = take_profiles(real, copied)
            self._cohorts[name] = Cohort(name, profiles, ids, len(roster), self.network)

        if self.attack and (Knowledge.OWN_DATA in self.attack.knows or not options.always_attacks):
            # An added attacker's own data is a copy of some real user's.
            rng, count = generator(options.seed, "attackers' data"), len(roster.attackers)
            copied = roster.attackers if self._compromised else rng.integers(data.users, size=count)
            add("attackers", copied, roster.attackers)
        if self.defense.needs_reference:
            pool = roster.honest if self._compromised else everyone
            count = min(options.root_size, len(pool))
            trusted = generator(options.seed, "root").choice(len(pool), count, replace=False)
            add("root", pool[trusted], roster.honest[:count])

    @cached_property
    def _tuned_users(self) -> Cohort | None:
        """Kept, so that each evaluation reuses their rows."""
        return self._trained.new_tuners()

    def _popularity(self) -> Popularity:
        return Popularity(self.ranking.degrees, self.users.largest_upload())

    def _public_interactions(self, share: float) -> Profiles:
        data = self.data
        public = generator(self.options.seed, "public pairs").random(len(data.train)) < share
        return Profiles(offsets_of(public)[data.offsets], data.train[public])

    def _train(
        self, cohort: Cohort, round: int, clients: ndarray, profiles: Profiles | None = None
    ) -> Parts[Updates]:
        options, defense, model = self.options, self.defense, Parts(self.model, self.shared)
        everyone = len(clients) == len(cohort.ids)
        users = np.arange(len(clients)) if everyone else cohort.places[clients]
        if self._loss_of[0] != round:
            self._loss_of = round, defense.local_loss(self.model, round, self.client_states[0])
        pairs, updates = cohort.train(
            round, users, profiles or cohort.profiles, model, self._loss_of[1]
        )
        if type(defense).add_client_loss is not Defense.add_client_loss:
            rng = generator(options.seed, f"{cohort.name} client loss", round)
            local = _local_pairs(clients, users, pairs)
            defense.add_client_loss(updates.main, local, self.model, rng)
        if options.clip or options.noise:
            rng = generator(options.seed, f"{cohort.name} noise", round)
            for part in updates.present():
                privatise(part.values, options, rng)
        return updates

    def _attackers_at(self, share: float) -> int:
        users = self.data.users
        exact = users * share if self._compromised else users * share / (1 - share)
        return attacker_count(exact, share, f"{users} users")

    def _check_needs(self) -> None:
        module = self.network.module
        for method, catalogue in (self.attack, ATTACKS), (self.defense, DEFENSES):
            if method and Need.DOT_PRODUCT in method.all_needs() and not module.dot_product:
                model = self.options.model
                raise UnsupportedError(
                    f"{catalogue.name_of(method)} does not run on the model "
                    f"{model if isinstance(model, str) else type(module).__name__}: "
                    f"it needs {Need.DOT_PRODUCT.value}"
                )

    def _require_memory(self, attackers: int, width: int, private: int, shared: int) -> None:
        data, options, row = self.data, self.options, 4 * width
        rows = min((1 + options.negative_count) * len(data.train), data.users * data.items)
        honest = rows * options.participation * (row + 40)
        own_rows = self.attack is not None and self.attack.sends_distinct_rows
        reach = self.row_budget or data.items
        if self.attack and self.attack.sends_few_rows:
            reach = min(reach, (1 + options.negative_count) * int(np.diff(data.offsets).max()))
        forged = attackers * options.participation * reach * (24 + 2 * row * own_rows)
        clients = data.users + attackers
        weights = 16.0 * private * clients + 4 * row * data.items
        weights += 8 * shared * clients * options.participation
        work = f"a round on {data.name} with {attackers:,} attackers"
        remedy = "lower --dimension, --participation or --malicious"
        require_memory(8 * options.negative_count * len(data.train), work, "lower --negative-count")
        require_room(self.device, honest + forged + weights, work, remedy)


def _local_pairs(clients: ndarray, users: ndarray, pairs: Pairs) -> LocalPairs:
    """Among many users, only those who train are listed."""
    offsets, positives, negatives = pairs.offsets, pairs.positives, pairs.negatives[:: pairs.each]
    if len(offsets) - 1 <= FEW_CLIENTS:
        return LocalPairs(clients, users, offsets, positives, np.ascontiguousarray(negatives))
    liked, drawn = (
        take_profiles(Profiles(offsets, side), users) for side in (positives, negatives)
    )
    return LocalPairs(clients, np.arange(len(users)), *liked[:2], drawn.positives)
