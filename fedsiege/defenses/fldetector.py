"""FLDetector (Zhang et al., KDD 2022): an honest client's next update can be predicted.

Ours: the authors stop training at the first detection, and here each round leaves out those whom
it detects. A client is scored on the rounds, and the items, that it sent twice running.
"""

from typing import ClassVar, Literal

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from fedsiege.core.methods import State
from fedsiege.core.options import Count
from fedsiege.core.ranges import Range, Ranges
from fedsiege.defenses.coordinatewise import Median
from fedsiege.defenses.mean import Mean
from fedsiege.protocol.defense import Aggregate, AnyShare, Context, Defense
from fedsiege.updates.history import prediction_errors, remember_rows
from fedsiege.updates.members import ratio
from fedsiege.updates.rows import Updates
from fedsiege.updates.statistics import two_means

# Uniform samples that the gap statistic compares the clients with.
_REFERENCES = 10


class FLDetector(AnyShare, Defense):
    """Predict each update from its client's last, and leave out the cluster that errs most."""

    source = "Zhang et al. 2022"
    checked = "run"
    weakness = "attackers as steady as honest clients; it detects nobody before `start` + `window`"
    scopes = ("client",)
    rejects = True
    refuses = {"item": "it follows each client from round to round"}  # noqa: RUF012
    search_ranges: ClassVar[Ranges] = {
        "start": Range(3, 50, log=True),
        "window": Range(2, 30, log=True),
    }

    start: Count = 10
    """Scoring begins after this round. The authors' runs are long, and they wait 20 or 50."""
    window: Count = 10
    """The rounds that the prediction, and a score, look back on."""
    rule: Literal["median", "mean"] = "median"
    """What aggregates the clients who are left."""

    def aggregate(self, updates: Updates, context: Context) -> Aggregate:
        state, senders = context.state, updates.senders
        model = updates.zeros(updates.groups) if context.model is None else context.model
        models = _with_latest(state, "models", model, self.window + 2)
        suspects, scores = np.zeros(len(senders.ids), bool), np.full(len(senders.ids), np.nan)
        if "last rows" in state and len(models) > 2:
            change = _predicted_change(models, torch.as_tensor(state["steps"]).to(models))
            latest = prediction_errors(updates, state, change.view_as(model))
            scored, errors = self._recent(state, *latest)
            means = np.nansum(errors, 0) / np.isfinite(errors).sum(0)
            _, here, there = np.intersect1d(senders.ids, scored, True, return_indices=True)
            scores[here] = means[there]
            if len(errors) == self.window:
                higher, two = two_means(means, _REFERENCES, context.rng)
                suspects[here] = higher[there] & two
        if context.round >= self.start:
            remember_rows(updates, state)
        left = updates.select(~senders.spread(suspects))
        step = (Median() if self.rule == "median" else Mean()).aggregate(left, context).step
        _with_latest(state, "steps", step, self.window + 1)
        present = updates.sender_sizes > 0
        scores = senders.by_id(np.where(present, scores, np.nan), np.nan)
        return Aggregate(step, rejected=senders.by_id(suspects & present), scores=scores)

    def weighs_samples(self) -> bool:
        return self.rule == "mean"

    def _recent(self, state: State, ids: ndarray, errors: ndarray) -> tuple[ndarray, ndarray]:
        """The clients with any error in the last rounds, of which this is the latest, and those.

        Each error is taken against the mean of its round.
        """
        ids, errors = ids[np.isfinite(errors)], errors[np.isfinite(errors)]
        earlier = np.asarray(state.get("errors", np.zeros((0, 0))))
        before = np.asarray(state.get("scored", np.arange(earlier.shape[1])))
        scored = np.union1d(before, ids)
        recent = np.full((len(earlier) + 1, len(scored)), np.nan)
        recent[:-1, scored.searchsorted(before)] = earlier
        recent[-1, scored.searchsorted(ids)] = ratio(errors * len(errors), errors.sum())
        seen = np.isfinite(recent := recent[-self.window :]).any(0)
        state["scored"], state["errors"] = found = scored[seen], recent.compress(seen, axis=1)
        return found


def _with_latest(state: State, name: str, latest: Tensor, count: int) -> Tensor:
    """Add a line to those that are remembered under `name`, and keep the last `count`."""
    line = latest.reshape(1, -1)
    earlier = torch.as_tensor(state.get(name, line[:0])).to(line)
    state[name] = lines = torch.cat([earlier[1 - count :], line])
    return lines


def _predicted_change(models: Tensor, steps: Tensor) -> Tensor:
    """L-BFGS's Hessian, fitted to earlier changes of the model and the step, times the latest."""
    pairs = len(steps) - 1
    changes = torch.cat([steps.diff(dim=0), models.diff(dim=0)]).double()
    products = (changes[pairs:] @ changes.T).cpu().numpy()
    sy, ss = products[:-1, :pairs], products[:-1, pairs:-1]
    yv, sv = products[-1, :pairs], products[-1, pairs:-1]
    if not (ss[-1, -1] > 0 and np.isfinite(products).all()):
        return torch.zeros_like(steps[0])
    sigma, lower = sy[-1, -1] / ss[-1, -1], np.tril(sy, -1)
    middle = np.block([[sigma * ss, lower], [lower.T, -np.diag(sy.diagonal())]])
    of_s, of_y = np.split(np.linalg.lstsq(middle, np.append(sigma * sv, yv))[0], 2)
    return (changes.new_tensor([*-of_y, *(-sigma * of_s), sigma]) @ changes).to(steps)
