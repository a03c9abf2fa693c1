"""The run loop of both tracks: clients -> attack -> defense -> model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from math import isfinite
from statistics import median
from time import perf_counter

import numpy as np
from torch import Tensor

from fedsiege.core.errors import InputError
from fedsiege.core.memory import keep_freed_memory
from fedsiege.core.methods import State
from fedsiege.core.parallel import repeatable
from fedsiege.core.roster import Roster
from fedsiege.experiments.config import Config
from fedsiege.experiments.detection import AVERAGED, overall
from fedsiege.experiments.forging import Secrets, forge
from fedsiege.experiments.lifespan import lifespans
from fedsiege.experiments.resolve import build_attack, describe
from fedsiege.experiments.result import Record, Result
from fedsiege.experiments.verdicts import Verdicts
from fedsiege.protocol.attack import AttackContext, Knowledge
from fedsiege.protocol.defense import Aggregate
from fedsiege.protocol.optimisers import Optimiser, rate_factor
from fedsiege.protocol.privacy import Privacy
from fedsiege.protocol.servers import Servers
from fedsiege.updates.parts import Parts, joined
from fedsiege.updates.rows import Updates

_OWN_FIELDS = (
    "round",
    "seconds",
    "backdoor_success",
    "er@5",
    "er@10",
    "er@5_se",
    "er@10_se",
    "attack_sent_nothing",
    *AVERAGED,
)


@dataclass(frozen=True)
class Round:
    """What passed in a round, for the model's main part. Its updates last until the next one."""

    honest: Updates
    received: Updates
    aggregate: Aggregate


class Simulation:
    """One run. Building it checks the whole config and trains nothing."""

    def __init__(self, config: Config) -> None:
        self.config = config
        keep_freed_memory()
        self.attack, self.server = build_attack(config), config.build_server()
        with repeatable():
            self.track = track = config.build_track(self.attack, self.server.defense)
        self.server.network = track.network_view
        self.server.sample_counts = track.sample_counts
        self.servers = (
            Servers(self.server) if track.shared is None else Servers.of(self.server, self.model)
        )
        first = track.roster.participants(config, 1)
        sizes = track.group_sizes(len(first))
        self.servers.check(len(first), first.assumed, config.rounds, sizes, config.participation)
        self.privacy, self.verdicts = Privacy(config), Verdicts(track.roster)
        self.attack_state: State = {}
        self._shared_attack_state: State = {}
        self.records: list[Record] = []
        self.diverged = False
        # The rounds before an attack say nothing about how it is met.
        self.counted_from = config.attack_start if self.attack else 1
        self._own_fields = {*_OWN_FIELDS, *track.quality_metrics}

    @property
    def model(self) -> Parts[Tensor]:
        return Parts(self.track.model, self.track.shared)

    @property
    def finished(self) -> bool:
        return self.diverged or len(self.records) >= self.config.rounds

    def run(self, on_round: Callable[[Round], object] | None = None) -> Result:
        """Play the remaining rounds."""
        with repeatable():
            while not self.finished:
                played = self.step()
                if on_round:
                    on_round(played)
            return self.result()

    def step(self) -> Round:
        """Play one round and record it."""
        number, config = len(self.records) + 1, self.config
        attacking = self.attack is not None and config.attacks_in(number)
        with repeatable(), np.errstate(all="ignore"):
            began = perf_counter()
            roster = self._participants(number, attacking)
            played = self._play(number, roster)
            aggregate = played.aggregate
            finite = all(isfinite(end) for part in self.model.present() for end in part.aminmax())
            self.diverged = not finite or _blown_up(played.honest, aggregate)
            record: Record = {"round": number, "seconds": perf_counter() - began}
            for name in self._own_fields.intersection(aggregate.notes):
                raise InputError(f"the defense's note {name!r} is a field of the record; rename it")
            if len(roster.attackers) and len(played.received) == len(played.honest):
                record["attack_sent_nothing"] = 1
            counted = attacking or self.attack is None
            record |= aggregate.notes | self.verdicts.add(aggregate, roster, counted=counted)
            if self.diverged or number % config.eval_every == 0 or number == config.last_attack:
                record |= self._evaluate()
        self.records.append(record)
        return played

    def result(self) -> Result:
        """The run so far, with the metrics of its last round."""
        track, verdicts = self.track, self.verdicts
        with repeatable():
            # Kept out of `self.records`, so that a run that goes on equals one that never stopped.
            final = self._evaluate()
            baseline = track.baseline()
        records = [*self.records[:-1], self.records[-1] | final]
        metrics = final | overall(records[self.counted_from - 1 :]) | verdicts.metrics()
        metrics |= lifespans(records, self.config.last_attack if self.attack else None)
        data = track.describe()
        if self.config.noise_multiplier:
            if reason := self._why_no_epsilon():
                data["no_epsilon"] = reason
            else:
                metrics["epsilon"] = self._epsilon()
        return Result(
            config=describe(self.config),
            status="diverged" if self.diverged else "ok",
            data=data,
            metrics=metrics,
            baseline=baseline,
            seconds_per_round=median(record["seconds"] for record in records),
            records=records,
            verdicts=verdicts.table(track.client_names() if verdicts.judged else []),
        )

    def tensors(self) -> dict[str, Tensor]:
        """The live tensors of the track and the loop. A checkpoint is restored by copying in."""
        tensors = {"verdicts": self.verdicts.totals} | self.track.state()
        for place, optimiser in enumerate(self._optimisers):
            tensors |= {f"optimiser {place} {name}": t for name, t in optimiser.state.items()}
        return tensors

    def method_states(self) -> list[State]:
        """The live state of the attack and of each stage of the defense."""
        of_clients = self.track.client_states
        return [self.attack_state, self._shared_attack_state, *self.servers.states, *of_clients]

    @cached_property
    def _optimisers(self) -> list[Optimiser]:
        return [Optimiser(self.config, part) for part in self.model.present()]

    def _participants(self, number: int, attacking: bool) -> Roster:
        roster = self.track.roster.participants(self.config, number)
        if attacking or self.attack is None:
            return roster
        started = number > self.config.attack_start
        return roster.behaving() if started else self.track.before_attack(roster)

    def _play(self, number: int, roster: Roster) -> Round:
        track, model = self.track, self.model
        trusts = self.server.defense.needs_reference
        reference = Parts.of(track.reference(number)) if trusts else None
        honest = Parts.of(track.train(number, roster.honest))
        received = honest = self.privacy.as_sent(honest, number, "honest clients")

        def defend(servers: Servers, rows: Parts[Updates]) -> Parts[Aggregate]:
            return servers.aggregate(rows, roster.assumed, number, model, reference)

        def with_honest(forged: Parts[Updates]) -> Parts[Updates]:
            return joined(honest, self.privacy.enforced(forged))

        def train(context: AttackContext) -> Parts[Updates]:
            own = Parts.of(track.train_attackers(context))
            return self.privacy.as_sent(own, number, "attackers")

        def rehearse(forged: Parts[Updates]) -> Parts[Aggregate]:
            return defend(self.servers.rehearsal(), with_honest(forged))

        # An attack that is built from the honest updates has nothing to send in a round of none.
        if (
            self.attack is not None
            and len(roster.attackers)
            and (len(honest.main) or Knowledge.HONEST_UPDATES not in self.attack.knows)
        ):
            secrets = Secrets(honest, train, rehearse, track.knowledge())
            known = reference if Knowledge.DEFENSE in self.attack.knows else None
            received = with_honest(
                forge(self.attack, self._context(number, roster, known), secrets)
            )
        aggregates = defend(self.servers, received)
        self._move(number, aggregates, received)
        return Round(honest.main, received.main, aggregates.main)

    def _move(self, number: int, aggregates: Parts[Aggregate], received: Parts[Updates]) -> None:
        parts = zip(aggregates.present(), received.present(), self._rates(number), strict=True)
        for place, (aggregate, rows, rate) in enumerate(parts):
            step = self.privacy.noised(aggregate.step, rows.sizes, number, place)
            if place == 0:
                factors = self.track.step_factors(number, rows, aggregate.weights)
                step = step if factors is None else step * rows.tensor(factors)[:, None]
            self._optimisers[place].move(step, rate)

    def _rates(self, number: int) -> list[float]:
        rates = Parts(self.track.server_rate, self.track.shared_rate)
        return [rate * rate_factor(self.config, number) for rate in rates.present()]

    def _context(
        self, number: int, roster: Roster, reference: Parts[Tensor] | None
    ) -> AttackContext:
        track, seed, rates = self.track, self.config.seed, self._rates(number)
        in_round = partial(
            AttackContext,
            round=number,
            attackers=roster.attackers,
            all_attackers=track.roster.attackers,
            clients=len(roster),
            population=len(track.roster),
        )
        shared = None
        if track.shared is not None:
            shared = in_round(
                model=track.shared,
                state=self._shared_attack_state,
                seed=seed + 2**64,
                granted={},
                server_rate=rates[1],
                reference=reference.shared if reference else None,
            )
        return in_round(
            model=track.model,
            state=self.attack_state,
            seed=seed,
            granted={},
            server_rate=rates[0],
            reference=reference.main if reference else None,
            weight_decay=track.weight_decay,
            targets=track.targets,
            row_budget=track.row_budget,
            recommender=track.recommender(number),
            network=track.network_view,
            shared=shared,
        )

    def _evaluate(self) -> dict[str, float]:
        if self.diverged:
            # An attack's success is left out, because a zero there would look like a defense.
            return dict.fromkeys(self.track.quality_metrics, 0.0)
        return self.track.evaluate()

    def _why_no_epsilon(self) -> str | None:
        server, on_rec = self.server, self.config.task == "rec"
        if server.defense.needs_reference:
            return "the server's trusted data is some clients' own, and gets no noise"
        if self.privacy.by_clients:
            return "an upload shows which items its client touched" if on_rec else None
        if server.transforms or not server.averages or server.sample_counts is not None:
            return "the server's noise covers one client's effect on the unweighted mean alone"
        if on_rec and getattr(self.config, "item_step", None) != "sum":
            return "an item's count of rows gets no noise; use --item-step sum"
        return None

    def _epsilon(self) -> float:
        everyone = self.track.roster
        if self.privacy.by_clients:
            # The server sees who takes part, so sampling hides nothing from it.
            return self.privacy.epsilon(self.verdicts.most_rounds, 1, 1)
        drawn = everyone.participants(self.config, 1)
        if self.config.sampling == "uniform":
            return self.privacy.epsilon(len(self.records), len(everyone), len(drawn))
        return self.privacy.epsilon(len(self.records), len(everyone.honest), len(drawn.honest))


def _blown_up(honest: Updates, aggregate: Aggregate) -> bool:
    """Whether every honest row was dropped. The model then stays finite, and learns nothing."""
    dropped = int(aggregate.notes.get("dropped_rows", 0))
    return 0 < len(honest) <= dropped and not np.isfinite(honest.squared_norms()).any()
