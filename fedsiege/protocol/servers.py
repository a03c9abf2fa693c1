"""One chain of defenses over all the parts of a model."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.core.methods import State
from fedsiege.protocol.defense import Aggregate
from fedsiege.protocol.server import Server
from fedsiege.updates.members import ratio
from fedsiege.updates.parts import Parts, Stack, by_sender
from fedsiege.updates.rows import Updates


@dataclass(frozen=True)
class Servers:
    """Per item, each part has a server of its own. Per client, one server judges both at once."""

    main: Server
    shared: Server | None = None

    @classmethod
    def of(cls, server: Server, model: Parts[Tensor]) -> "Servers":
        if model.shared is None:
            return cls(server)
        if server.scope == "client" and not server.averages:
            items, width = model.main.shape
            server.stack = Stack(items, width, model.shared.shape[1])
            return cls(server)
        return cls(server, replace(server, seed=server.seed + 2**64, weight_decay=0.0))

    @property
    def states(self) -> list[State]:
        return self.main.states + (self.shared.states if self.shared else [])

    def check(
        self, clients: int, assumed: int, rounds: int, sizes: ndarray | None, participation: float
    ) -> None:
        # The shared weights hear from every client, so what fits them fits each item.
        if self.shared:
            self.shared.check(clients, assumed, rounds, None, participation)
        self.main.check(clients, assumed, rounds, sizes, participation)

    def rehearsal(self) -> "Servers":
        return Servers(self.main.rehearsal(), self.shared and self.shared.rehearsal())

    def aggregate(
        self,
        updates: Parts[Updates],
        assumed: int,
        round: int,
        model: Parts[Tensor],
        reference: Parts[Tensor] | None,
    ) -> Parts[Aggregate]:
        """Each part's step. The verdicts of the main part cover the whole upload."""
        if stack := self.main.stack:
            trusted = stack.tensor(reference) if reference else None
            rows = stack.updates(updates)
            whole = self.main.aggregate(rows, assumed, round, stack.tensor(model), trusted)
            return stack.split_tensor(whole.step).map(lambda step: replace(whole, step=step))
        trusted = reference.main if reference else None
        main = self.main.aggregate(updates.main, assumed, round, model.main, trusted)
        if self.shared is None or updates.shared is None:
            return Parts(main)
        trusted = reference.shared if reference else None
        shared = self.shared.aggregate(updates.shared, assumed, round, model.shared, trusted)
        return Parts(_with_one_more_group(main, shared, updates), shared)


def _with_one_more_group(main: Aggregate, shared: Aggregate, updates: Parts[Updates]) -> Aggregate:
    """Verdicts are means over a client's rows, of which its shared weights are one."""

    def mean(name: str) -> ndarray | None:
        ours, theirs = getattr(main, name), getattr(shared, name)
        if ours is None or theirs is None:
            return ours
        ids, sizes = by_sender(updates, [part.sender_sizes for part in updates.present()])
        numbers = np.stack([ours[ids], theirs[ids]]).astype(float)
        rows = np.where(np.isnan(numbers), 0, sizes)
        total = np.where(rows > 0, numbers * rows, 0).sum(0)
        means = np.where(rows.any(0), ratio(total, rows.sum(0)), numbers[0])
        both = ours.astype(bool if name == "rejected" else float)
        both[ids] = means > 0.5 if name == "rejected" else means
        return both

    return replace(
        main,
        weights=mean("weights"),
        rejected=mean("rejected"),
        scores=mean("scores"),
        notes=main.notes | {f"shared_{name}": note for name, note in shared.notes.items()},
    )
