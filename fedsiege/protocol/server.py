"""The one driver of every defense. It owns hostile rows, tiny groups and the assumed count."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from math import isfinite

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.core.errors import InputError, UnsupportedError
from fedsiege.core.methods import State
from fedsiege.core.options import ItemCount, Scope, TrackName
from fedsiege.core.seeds import generator
from fedsiege.protocol.answers import check_aggregate, is_foreign
from fedsiege.protocol.catalogues import DEFENSES
from fedsiege.protocol.defense import Aggregate, Context, Defense, Notes, Stage, Transform
from fedsiege.protocol.network import NetworkView
from fedsiege.updates.parts import Parts, Stack
from fedsiege.updates.rows import Updates
from fedsiege.updates.uploads import most_compared, require_pair_memory


@dataclass
class Server:
    """A chain of transforms that ends in a defense, with the state that they keep."""

    transforms: Sequence[Transform]
    defense: Defense
    scope: Scope
    seed: int = 0
    item_count: ItemCount = "global"
    weight_decay: float = 0.0
    rehearsing: bool = False
    network: NetworkView | None = None
    sample_counts: ndarray | None = None
    stack: Stack | None = None
    """How the rows that it gets hold a recommender's shared weights, if they do."""
    states: list[State] = field(init=False)

    def __post_init__(self) -> None:
        self.states = [{} for _ in self.stages]

    @classmethod
    def build(
        cls,
        spec: object,
        track: TrackName = "image",
        scope: Scope | None = None,
        seed: int = 0,
        item_count: ItemCount = "global",
        weight_decay: float = 0.0,
    ) -> "Server":
        """From what the user wrote, refusing a pairing that has no meaning."""
        *transforms, defense = stages = DEFENSES.build_chain(spec)
        if not isinstance(defense, Defense):
            name = DEFENSES.name_of(defense)
            raise InputError(f"{name} is a transform; chain a rule after it, as in {name}+median")
        for stage in transforms:
            if not isinstance(stage, Transform):
                raise InputError(f"{DEFENSES.name_of(stage)} is a rule, so it must end the chain")
        scope = scope or defense.scopes[0]
        for stage in stages:
            if reason := refusal(stage, track, scope):
                raise UnsupportedError(f"{DEFENSES.name_of(stage)} {reason}")
        chain = [stage for stage in transforms if isinstance(stage, Transform)]
        return cls(chain, defense, scope, seed, item_count, weight_decay)

    @property
    def stages(self) -> list[Stage]:
        return [*self.transforms, self.defense]

    @property
    def averages(self) -> bool:
        """Whether the chain ends in the plain mean."""
        return type(self.defense) is DEFENSES.find("mean")

    def describe(self, *, defaults: bool = False) -> str:
        return "+".join(DEFENSES.describe(stage, defaults=defaults) for stage in self.stages)

    def check(
        self,
        clients: int,
        assumed: int,
        rounds: int,
        sizes: ndarray | None = None,
        participation: float | None = None,
    ) -> None:
        """Refuse, before any training, a round of this many clients that cannot be judged.

        `sizes` bounds the rows per group of a sparse round, where the count is capped instead.
        """
        whole = np.array([clients])
        if self.sample_counts is not None:
            self._check_weighting()
        for stage in self.stages:
            stage.check_server(self.network)
            per_item = sizes is not None and not self._judges_clients(stage)
            if not per_item and assumed > (most := max(int(stage.tolerated(whole)[0]), 0)):
                raise InputError(
                    f"{DEFENSES.name_of(stage)} tolerates at most {most} attackers "
                    f"among {whole[0]} updates, and {assumed} are assumed"
                )
            judged = sizes if per_item and sizes is not None else whole
            if stage.compares_pairs:
                # Shared weights hear from every client, at either scope.
                otherwise = None if per_item or self.stack else sizes
                _check_pairs(stage, judged, otherwise, participation)
            stage.check(judged, rounds)
            if isinstance(stage, Transform):
                whole = stage.rows_after(whole) if sizes is None else whole
                sizes = None if sizes is None else stage.rows_after(sizes)

    def aggregate(
        self,
        updates: Updates,
        assumed: int,
        round: int = 1,
        model: Tensor | None = None,
        reference: Tensor | None = None,
    ) -> Aggregate:
        """One round's step, when `assumed` of its clients are taken to be malicious."""
        if self.defense.needs_reference and reference is None:
            raise InputError(f"{DEFENSES.name_of(self.defense)} needs a reference update")
        received, notes = updates, Notes()
        if any(map(_drops_hostile_rows, self.stages)):
            updates = self._finite(updates)
        if dropped := len(received) - len(updates):
            notes["dropped_rows"] = dropped
        if not len(updates):
            result = Aggregate(updates.values.new_zeros(updates.groups, updates.width))
            return self._with_dropped(replace(result, notes=notes), received, updates)
        finite = updates
        for place, (stage, state) in enumerate(zip(self.stages, self.states, strict=True)):
            by_client = self._judges_clients(stage) and updates.groups > 1
            f, capped = self._counts(stage, by_client, assumed, received, finite, updates)
            if capped is not None:
                notes["capped_items"] = max(capped, int(notes.get("capped_items", 0)))
            rng = partial(generator, self.seed, f"defense {place}", round)
            scope: Scope = "client" if by_client else "item"
            context = Context(
                round=round,
                randomness=rng,
                state=state,
                model=model,
                reference=reference,
                weight_decay=self.weight_decay,
                scope=scope,
                f=f,
                rehearsal=self.rehearsing,
                network=self.network,
                items=self.stack.items if self.stack else None,
                sample_counts=self.sample_counts,
            )
            if not isinstance(stage, Transform):
                result = self.defense.aggregate(updates, context)
                if is_foreign(stage):
                    check_aggregate(stage, result, Aggregate, updates)
            elif self.stack:
                updates = _on_each_part(stage, self.stack, updates, context)
            elif place + 1 == len(self.transforms) and self.averages and self.sample_counts is None:
                result = Aggregate(stage.then_mean(updates, context))
                break
            else:
                updates = stage.checked_apply(updates, context)
        result = replace(result, notes=notes | result.notes) if notes else result
        if not all(transform.keeps_clients for transform in self.transforms):
            return replace(result, weights=None, rejected=None, scores=None)
        return self._with_dropped(result, received, finite)

    def rehearsal(self) -> "Server":
        """A copy for an attacker to try things on. It draws its own random numbers."""
        twin = replace(self, seed=self.seed + 2**63, rehearsing=True)
        twin.states = [
            {key: v.clone() if isinstance(v, Tensor) else deepcopy(v) for key, v in state.items()}
            for state in self.states
        ]
        return twin

    def _check_weighting(self) -> None:
        mixers = [stage for stage in self.transforms if not stage.keeps_clients]
        for stage in mixers if self.defense.weighs_samples() else [self.defense]:
            raise UnsupportedError(
                f"{DEFENSES.name_of(stage)} takes no average of clients that their sample counts "
                "could weight; use --weighting equal"
            )

    def _judges_clients(self, stage: Stage) -> bool:
        return self.scope == "client" and stage is self.defense

    def _finite(self, updates: Updates) -> Updates:
        if isfinite(updates.stored_squares.sum()):
            return updates
        hostile = ~np.isfinite(updates.squared_norms())
        if self.scope == "client":
            hostile = updates.senders.spread(updates.senders.totals(hostile) > 0)
        return updates.select(~hostile)

    def _counts(
        self,
        stage: Stage,
        by_client: bool,
        assumed: int,
        received: Updates,
        finite: Updates,
        updates: Updates,
    ) -> tuple[ndarray, int | None]:
        """The attackers to assume per judged group, and how many items had to assume fewer."""
        if by_client:
            sizes = np.array([_senders(updates)])
            wanted = np.array([assumed - (_senders(received) - _senders(finite))])
        else:
            sizes, wanted = updates.sizes, np.array([assumed])
            if self.item_count == "proportional":
                wanted = -(-assumed * received.sizes // _senders(received))
            if finite is not received:
                # A dropped row was an attacker's, so one fewer is left to find.
                wanted = wanted - (received.sizes - finite.sizes)
        most = np.maximum(stage.tolerated(sizes), 0)
        can_cap = len(sizes) > 1 and (most < sizes).any()
        capped = int(((wanted > most) & (sizes > 0)).sum()) if can_cap else None
        return np.minimum(np.maximum(wanted, 0), most), capped

    def _with_dropped(self, result: Aggregate, received: Updates, finite: Updates) -> Aggregate:
        """Count a client whose rows were mostly dropped as rejected, and as the most suspect."""
        if finite is received:
            return result
        senders = received.senders
        rejected = senders.by_id(2 * finite.upload_sizes[senders.ids] < received.sender_sizes)
        if result.scores is not None:
            result = replace(result, scores=np.where(rejected, np.inf, result.scores))
        if not self.defense.rejects:
            return result
        if result.rejected is not None:
            rejected |= result.rejected
        return replace(result, rejected=rejected)


def refusal(stage: Stage, track: TrackName, scope: Scope) -> str | None:
    """Why a stage cannot run there, as words that follow its name, or None if it can."""
    if reason := stage.refusal_of(track):
        return reason
    runs = scope in stage.scopes if isinstance(stage, Defense) else scope not in stage.refuses
    if track == "rec" and not runs:
        reason = stage.refuses.get(scope, "it gives no verdict on a client as a whole")
        return f"does not run at scope {scope}: {reason}"
    return None


def _check_pairs(
    stage: Stage, judged: ndarray, per_item: ndarray | None, participation: float | None
) -> None:
    """`per_item` are the sizes that it would judge at the other scope, if there is one."""
    fits = per_item is not None and per_item.max(initial=0) <= most_compared()
    other = ", or --scope item" if fits and not refusal(stage, "rec", "item") else ""
    work = f"{DEFENSES.name_of(stage)} compares all pairs, which for"
    require_pair_memory(int(judged.max(initial=0)), participation, work, other)


def _on_each_part(stage: Transform, stack: Stack, updates: Updates, context: Context) -> Updates:
    """Transform the items' rows, and the shared weights as one group with a state of its own."""
    assert context.model is not None
    models = stack.split_tensor(context.model).present()
    counts = context.f[: stack.items], context.f[stack.items :][:1]
    done = []
    for place, part in enumerate(stack.split_updates(updates).present()):
        prefix = f"part {place} "
        own = {k.removeprefix(prefix): v for k, v in context.state.items() if k.startswith(prefix)}
        view = replace(context, state=own, model=models[place], f=counts[place], items=None)
        done.append(stage.checked_apply(part, replace(view, reference=None)) if len(part) else part)
        context.state.update({prefix + key: value for key, value in own.items()})
    return stack.updates(Parts(*done))


def _drops_hostile_rows(stage: Stage) -> bool:
    return not isinstance(stage, Defense) or stage.screened


def _senders(updates: Updates) -> int:
    return int(np.count_nonzero(updates.sender_sizes))
