"""Client-level differential privacy: clip whole updates, add noise, and account for it.

Noise from the server is DP-FedAvg (McMahan et al., ICLR 2018). Noise from clients is local.
"""

import numpy as np
from numpy import ndarray
from torch import Tensor

from fedsiege.core.options import RunOptions
from fedsiege.core.seeds import generator
from fedsiege.updates.noise import normal
from fedsiege.updates.parts import Parts, by_sender
from fedsiege.updates.rows import Updates


class Privacy:
    """With no `client_clip`, it changes nothing."""

    def __init__(self, options: RunOptions) -> None:
        self.options, self.limit = options, options.client_clip
        self._std = options.noise_multiplier * (self.limit or 0)
        self.by_clients = bool(self._std) and options.noise_by == "clients"
        self.by_server = bool(self._std) and options.noise_by == "server"

    def as_sent(self, updates: Parts[Updates], round: int, senders: str) -> Parts[Updates]:
        """What clients who follow the protocol make of their updates."""
        updates = self._clipped(updates)
        if self.by_clients:
            rng = generator(self.options.seed, f"privacy of {senders}", round)
            for part in updates.present():
                part.values.add_(normal(part.values.shape, part.values, rng), alpha=self._std)
        return updates

    def enforced(self, forged: Parts[Updates]) -> Parts[Updates]:
        """The server clips attackers too, unless clients' noise makes long uploads lawful."""
        return forged if self.by_clients else self._clipped(forged)

    def noised(self, step: Tensor, rows: ndarray, round: int, part: int) -> Tensor:
        """The step, as if the noise had been added to each group's sum of this many rows."""
        if not self.by_server:
            return step
        rng = generator(self.options.seed, f"privacy of part {part}", round)
        scales = step.new_tensor(self._std / np.maximum(rows, 1))
        return step.addcmul(normal(step.shape, step, rng), scales[:, None])

    def epsilon(self, rounds: int, pool: int, drawn: int) -> float:
        """After this many rounds, in each of which `drawn` of `pool` clients take part."""
        import dp_accounting as dp

        # Replacing one client's data moves a clipped update by up to twice the limit.
        event: dp.DpEvent = dp.GaussianDpEvent(self.options.noise_multiplier / 2)
        if drawn < pool:
            event = dp.SampledWithoutReplacementDpEvent(pool, drawn, event)
        accountant = dp.rdp.RdpAccountant(neighboring_relation=dp.NeighboringRelation.REPLACE_ONE)
        return float(accountant.compose(event, rounds).get_epsilon(self.options.privacy_delta))

    def _clipped(self, updates: Parts[Updates]) -> Parts[Updates]:
        if self.limit is None:
            return updates
        squares = [part.senders.totals(part.squared_norms()) for part in updates.present()]
        ids, lines = by_sender(updates, squares)
        norms = np.sqrt(lines.sum(0))
        scales = np.divide(self.limit, norms, out=np.ones_like(norms), where=norms > self.limit)

        def clipped(part: Updates) -> Updates:
            return part.scaled(part.senders.spread(scales[ids.searchsorted(part.senders.ids)]))

        return updates.map(clipped)
