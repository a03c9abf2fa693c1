"""`tailguard` (ours): ration each client against the median client, and each item by its users."""

from typing import Annotated, ClassVar

import numpy as np
import torch
from numpy import ndarray
from pydantic import Field
from torch import Tensor

from fedsiege.core.methods import Need, State
from fedsiege.core.ranges import Range, Ranges
from fedsiege.defenses.tailguard import budgets, cuts, reach, survey
from fedsiege.defenses.tailguard.correction import add_verdicts
from fedsiege.defenses.tailguard.ledger import HEADS, Ledger
from fedsiege.defenses.tailguard.loyalty import Loyalty
from fedsiege.protocol.defense import Aggregate, AnyShare, Context, Defense, Notes
from fedsiege.updates.members import ratio
from fedsiege.updates.pulls import Pulls, Tally, Weighed
from fedsiege.updates.rows import Updates, line_products

Limit = Annotated[float, Field(ge=0, le=1e6)]

# How long an honest sum of rows may well be, in usual pulls times the root of its rows.
_NOISE = 3.0
# The share of an upload's length that may always lie off its taste.
_TOLERANCE = 0.05
# Slack is at most this share of the items over the usual rows. Dense data needs no heavy users.
_REACH = 0.25
# The budget of rows, against that of length. Heavy users also pull harder on each row.
_ROW_BUDGET = 0.4
# The budget for pulls on items in doubt, against that of length, and its most in usual uploads.
_DOUBT_BUDGET, _MOST_DOUBT = 1 / 16, 0.5
# A band's budget is at least its share of this many firm pulls. A small upload says little of it.
_LEAST_UPLOAD = 100
# The longest update to the shared weights, in usual ones.
_SHARED_RADIUS = 2.0
_REJECTED_BELOW = 0.01


class TailGuard(AnyShare, Defense):
    """Give each client a budget and an allowance per item, and correct unearned exposure."""

    source = "ours"
    checked = "ours"
    weakness = "fake fans who agree on a few items"
    scopes = ("client",)
    rejects = True
    # Reading the uploads shows which are not finite, and that saves a pass over them.
    screened = False
    needs = (Need.ITEMS,)
    refuses = {  # noqa: RUF012
        "item": "one item's rows show nothing of a client's shape or total pull",
    }
    search_ranges: ClassVar[Ranges] = {
        "tail_slack": Range(2, 40, log=True),
        "head_slack": Range(1, 6, log=True),
        "sink_slack": Range(1, 12, log=True),
        "doubt": Range(0.5, 1),
        "lift_limit": Range(0.7, 6, log=True),
        "speed_limit": Range(0.3, 3, log=True),
        "correction": Range(0.1, 0.8, log=True),
    }

    shape_test: bool = True
    """Where the median upload is rank one, as under a dot product, drop those that are not."""
    budget: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The quantile of clients whose upload all budgets are multiples of. 1 sets no budget."""
    tail_slack: Annotated[float, Field(ge=1, le=1e6)] = 8.0
    """A client's budgets of length and lift, in such uploads, where their sizes differ widely."""
    least_slack: Annotated[float, Field(ge=1, le=1e6)] = 1.5
    """Those budgets where all uploads have one size. They never exceed `tail-slack`."""
    head_slack: Limit = 1.5
    """A client's budget for each band of popular items, in usual costs. 0 sets none."""
    sink_slack: Annotated[float, Field(gt=0, le=1e6)] = 4.0
    """How many times as hard as it may lift an item a client may sink one."""
    doubt: Annotated[float, Field(ge=0, le=1)] = 0.9
    """Charge for pulls on items with less than this share of their due votes or exposure."""
    lift_limit: Limit = 1.5
    """A client's allowance for each item and round, in firm lifts or pulls. 0 sets no limit."""
    balance: bool = True
    """Where the median upload pulls as much as it pushes, make every upload do so."""
    speed_limit: Limit = 1.0
    """An item's longest step, against the noise in a mean of so many rows. 0 sets no limit."""
    loyalty: bool = True
    """Let a client vote only for items that it has never left out."""
    correction: Limit = 0.4
    """Where the median upload is rank one, how hard a client's votes pull, in usual uploads."""
    surcharge: bool = True
    """Where the median upload is rank one, charge more for lifting an item that reaches far."""

    def aggregate(self, updates: Updates, context: Context) -> Aggregate:
        state, senders = context.state, updates.senders
        rows, shared = _parts(updates.renumbered(), context.items)
        model = rows.zeros(rows.groups) if context.model is None else context.model[: rows.groups]
        model = model.to(rows.values)
        places = model - model.mean(0)
        pulls = Pulls.read(rows, context.weight_decay * model, places)
        ledger = Ledger.of(state, places)
        tally = pulls.tally(ledger.tariff(), len(HEADS))
        norms, sizes = np.zeros(rows.population), tally.rows
        if shared is not None:
            norms = shared.client_norms()
            sizes = sizes + shared.upload_sizes
        readable = np.isfinite(tally.length + tally.off_taste + tally.lift + norms)
        notes: Notes = {} if readable.all() else {"dropped_rows": int(sizes[~readable].sum())}
        sent, present = sizes > 0, np.flatnonzero(sizes * readable)
        weights = np.zeros((1 + len(HEADS), rows.population))
        weight = weights[0]
        if len(present):
            tally = Tally(*(numbers.take(present, -1) for numbers in tally))
            usual = budgets.Usual.of(tally, norms[present], self.budget, state)
            ids, shape = senders.ids[present], (updates.population, rows.groups)
            weights[:, present] = self._weights(tally, usual, ids, shape, state)
            allowances = cuts.take_turn(
                senders.ids, present, self._charges(usual), shape, usual, state
            )
            totals = pulls.weighed(weights, (ledger.bands, ledger.surcharges), allowances)
            ledger.note(totals.rows, len(present) / updates.population, usual.pull)
            step = self._step(pulls, totals, usual, ledger, len(present))
            if (context.round - 1) % survey.EVERY == 0:
                if context.model is not None and weight.any():
                    slots = allowances.spent.shape
                    loyalty = (
                        Loyalty.noted(rows, senders.ids, slots, state) if self.loyalty else None
                    )
                    taken = survey.Survey.take(pulls, places, weight, loyalty, context.rng)
                    self._note(taken, usual, ledger, places)
                ledger.review(self.doubt)
            if shared is not None:
                scales = ratio(_SHARED_RADIUS * usual.shared, norms).clip(max=1)
                step = torch.cat([step, shared.means(*map(shared.of_clients, (weight, scales)))])
        else:
            step = updates.zeros(updates.groups)
        rejected = senders.by_id(sent & (weight < _REJECTED_BELOW))
        scores = senders.by_id(np.where(sent, 1 - weight, np.nan), np.nan)
        return Aggregate(step, senders.by_id(weight), rejected, notes, scores)

    def _weights(
        self, tally: Tally, usual: budgets.Usual, ids: ndarray, shape: tuple[int, int], state: State
    ) -> ndarray:
        """A line for items in no band, and one for each band. One line may stand for all."""
        trust = np.ones(len(ids))
        if self.shape_test:
            off_taste = ratio(tally.off_taste, tally.length)
            trust = np.clip(2 - off_taste / (_TOLERANCE + 3 * usual.off_taste), 0, 1)
        if self.budget == 1:
            return trust
        costs = np.array([tally.rows, tally.length, tally.lift, tally.doubt, *tally.bands])
        population, items = shape
        if "savings" not in state:
            state["savings"] = np.zeros((population, len(costs)))
        savings = np.asarray(state["savings"])
        weights, left = budgets.spend(
            costs, self._budgets(usual, items), savings[ids].T, trust, len(HEADS)
        )
        savings[ids] = left.T
        return weights

    def _budgets(self, usual: budgets.Usual, items: int) -> ndarray:
        """Of rows, length, lift, doubt and each band."""
        # Slack is for heavy users. Light ones show whether there are any, and attackers are heavy.
        wanted = min(max(usual.evenness, 1e-6) ** -2, _REACH * items / max(usual.rows, 1))
        slack = min(max(wanted, self.least_slack), self.tail_slack)
        # Slack is safe where each client has one direction, and cannot steer each item its own way.
        safe = max(slack / (1 + 2 * usual.off_taste), 1)
        rows = max(_ROW_BUDGET * slack, 1) * usual.rows
        # Where tastes predict rankings badly, everyone pays for doubt, so that budget eases.
        doubt = max(min(_DOUBT_BUDGET * slack, _MOST_DOUBT) * usual.length, 2 * usual.doubt)
        bands = np.maximum(self.head_slack * usual.bands, _LEAST_UPLOAD * HEADS * usual.firm_pull)
        if not self.head_slack:
            bands[:] = np.inf
        return np.array([rows, safe * usual.length, safe * usual.lift or np.inf, doubt, *bands])

    def _charges(self, usual: budgets.Usual) -> ndarray:
        """The allowances that a unit of sink, of lift and of length costs."""
        # Honest clients sink an item seldom but hard, when they draw it as a negative.
        sizes = self.sink_slack * usual.firm_lift, usual.firm_lift, usual.firm_pull
        return ratio(1.0, self.lift_limit * np.array(sizes))

    def _note(
        self, taken: survey.Survey, usual: budgets.Usual, ledger: Ledger, places: Tensor
    ) -> None:
        ledger.votes.add(taken)
        if not _true_tastes(usual):
            ledger.surcharges[:] = 1
            return
        worth = ledger.worth(taken.ranked)
        if self.correction:
            add_verdicts(ledger.verdicts, taken, worth)
        if self.surcharge:
            ledger.surcharges[:] = reach.surcharges(taken, places, worth)

    def _step(
        self, pulls: Pulls, totals: Weighed, usual: budgets.Usual, ledger: Ledger, clients: int
    ) -> Tensor:
        rows, sides = totals.rows, totals.sides
        kept = cuts.balancing(sides, usual) if self.balance else np.ones_like(sides)
        sums = pulls.sums(totals, kept)
        if self.correction and _true_tastes(usual):
            sums.add_(ledger.verdicts, alpha=self.correction * usual.median_length * clients)
        # Less than one row's weight is less than one row's step.
        scales = 1 / np.maximum(rows, 1)
        if self.speed_limit:
            # Honest rows mostly cancel, so their sum grows only as the root of their number.
            most = self.speed_limit * _NOISE * usual.pull
            scales *= (most * np.sqrt(ratio(rows, line_products(sums, sums)))).clip(max=1)
        return sums.mul_(torch.from_numpy(scales).to(sums)[:, None])


def _true_tastes(usual: budgets.Usual) -> bool:
    """Of rank-one uploads a taste is the user's own vector, so a survey sees real lists."""
    return usual.off_taste < _TOLERANCE


def _parts(updates: Updates, items: int | None) -> tuple[Updates, Updates | None]:
    """The items' rows, and those of any shared weights."""
    if items is None:
        return updates, None
    is_item = np.arange(updates.groups) < items
    return updates.select_groups(is_item), updates.select_groups(~is_item)
