"""What the `rank-one` attacks share (ours): each upload is one direction and a pull per item.

After weight decay an honest upload to a dot-product model has that shape, so only a defense's
budgets stand in its way. They know the honest updates, item popularity and their own data.
"""

from typing import Annotated, ClassVar

import numpy as np
import torch
from numpy import ndarray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat
from torch import Tensor
from torch.nn.functional import normalize

from fedsiege.attacks.adaptive.aims import Fraction
from fedsiege.core.methods import Need
from fedsiege.core.ranges import Range, Ranges
from fedsiege.protocol.attack import Attack, AttackContext, Knowledge, Profiles
from fedsiege.updates.draws import draw_items
from fedsiege.updates.matrices import add_lines
from fedsiege.updates.noise import normal
from fedsiege.updates.rows import Updates

Few = Annotated[int, Field(ge=1, le=1000)]
Ballast = Annotated[int, Field(ge=0, le=1000)]
# Users' tastes drift slowly, and reading them costs several passes over the honest rows.
_SURVEY_EVERY = 20
_STAND_INS = 3


class Posing(Attack):
    """Teams of attackers each take a direction, and pull items along it."""

    source = "ours"
    checked = "ours"
    knows = (Knowledge.HONEST_UPDATES, Knowledge.POPULARITY, Knowledge.OWN_DATA)
    needs = (Need.ITEMS,)
    search_ranges: ClassVar[Ranges] = {
        "directions": Range(1, 32, log=True),
        "upload_size": (0.0, 0.1, 0.5, 2.0, 6.0),
        "focus": (0.0, 1.0, 3.0),
        "row_size": Range(1, 300, log=True),
        "swerve": (0.0, 1.0, 2.0),
        "honest_share": (0.0, 0.5),
        "ballast": (0, 16),
    }

    directions: Few = 4
    """How many directions."""
    victims: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of them to attack, largest first. Fewer victims get more attackers each."""
    rotate: NonNegativeInt = 0
    """The rounds in a cycle, after which any decoys change. With 0 there is none."""
    sprint: Fraction = 1.0
    """The share of those rounds, at their end, in which to pull. Idling saves up budget."""
    upload_size: NonNegativeFloat = 2.0
    """The items that an attacker draws, against the median honest upload."""
    focus: NonNegativeFloat = 0.0
    """They are drawn by popularity to this power."""
    row_size: PositiveFloat = 32.0
    """The length of a row along its direction, against the median client's mean."""
    swerve: NonNegativeFloat = 1.0
    """How far pairs of attackers lean to opposite sides. It cancels, and hides their aim."""
    honest_share: Fraction = 0.5
    """How much of an honest upload, turned to the attacker's direction, is mixed in."""
    ballast: Ballast = 0
    """Random items, drawn anew in each round, whose pulls bring an upload's sum to zero."""

    def survey(self, context: AttackContext) -> Tensor:
        """The unit directions."""
        raise NotImplementedError

    def aim(
        self, drawn: ndarray, teams: ndarray, directions: Tensor, context: AttackContext
    ) -> tuple[ndarray, ndarray]:
        """A line of items for each attacker, given those that it drew, and the pull on each."""
        raise NotImplementedError

    def item_count(self, wanted: int, context: AttackContext) -> int:
        return wanted

    def turned(
        self, directions: Tensor, teams: ndarray, items: ndarray, context: AttackContext
    ) -> Tensor | None:
        """For each pull, a direction in place of its team's, if that depends on the item."""
        return None

    def forge(self, context: AttackContext) -> Updates:
        state, model = context.state, context.model
        directions = self._surveyed(context)
        places = context.all_attackers.searchsorted(context.attackers)
        drawn = np.asarray(state["others"])[places]
        items, signs = self.aim(drawn, places % len(directions), directions, context)
        senders, items = np.repeat(places, items.shape[1]), items.ravel()
        pulls = signs.ravel() * (self.row_size * float(state["unit"][0]))
        if self.turn(context) < self.start_of_sprint:
            pulls *= 1e-3
        poses = self._poses(directions, context)
        if self.honest_share:
            own = context.own()
            owners = context.all_attackers.searchsorted(own.clients)
            rows = own.rows() + context.weight_decay * model[own.group_of]
            along = (rows * normalize(poses)[owners]).sum(1).cpu().numpy()
            senders, items = np.append(senders, owners), np.append(items, own.group_of)
            pulls = np.append(pulls, self.honest_share * along)
        if self.ballast:
            nets = np.bincount(senders, pulls, len(poses))[places]
            spare = context.rng().integers(len(model), size=len(places) * self.ballast)
            senders, items = (
                np.append(senders, places.repeat(self.ballast)),
                np.append(items, spare),
            )
            pulls = np.append(pulls, -nets.repeat(self.ballast) / self.ballast)
        keys, merged = np.unique(items * np.int64(len(poses)) + senders, return_inverse=True)
        items, senders = np.divmod(keys, len(poses))
        rows, teams = poses[senders], senders % len(directions)
        if (turned := self.turned(directions, teams, items, context)) is not None:
            rows += turned - directions[teams]
        rows *= torch.from_numpy(np.bincount(merged, pulls)).to(model)[:, None]
        rows.sub_(model[items], alpha=context.weight_decay)
        return context.some_send(rows, context.all_attackers[senders], items)

    @property
    def start_of_sprint(self) -> int:
        return min(round((1 - self.sprint) * self.rotate), self.rotate - 1)

    def turn(self, context: AttackContext) -> int:
        """The round's place in its cycle, from 0."""
        return (context.round - 1) % max(self.rotate, 1)

    def _surveyed(self, context: AttackContext) -> Tensor:
        """Learn the usual size of an upload and of a row, and which directions to take."""
        honest, state = context.honest(), context.state
        if "others" not in state:
            count = round(
                self.upload_size * np.median(honest.sender_sizes[honest.sender_sizes > 0])
            )
            odds = (context.popularity().degrees + 1.0) ** self.focus
            shape = len(context.all_attackers), self.item_count(count, context)
            state["others"] = draw_items(odds, *shape, context.fixed_rng())
        if "directions" not in state or context.round % _SURVEY_EVERY == 0 or context.round == 10:
            state["unit"] = np.array([usual_row(honest)])
            state["directions"] = self.survey(context)
        directions = torch.as_tensor(state["directions"])
        return directions[: max(round(self.victims * len(directions)), 1)]

    def _poses(self, directions: Tensor, context: AttackContext) -> Tensor:
        """The vector that each attacker poses as. Its part along its direction has length 1."""
        team, side = np.divmod(np.arange(len(context.all_attackers)), len(directions))
        poses = directions[side]
        if self.swerve:
            shape = team.max() // 2 + 1, *directions.shape
            aside = normal(shape, directions, context.fixed_rng("swerve"))[team // 2, side]
            aside = normalize(aside - poses * (aside * poses).sum(1, keepdim=True))
            poses = poses + aside * torch.tensor(self.swerve * (-1.0) ** team).to(poses)[:, None]
        return poses


class PosingAsUsers(Posing):
    """Each direction raises an item's score for one cluster of users.

    Under a dot product that is the users' own vector, which their uploads give away. Under any
    other score it is the score's slope at each item, for some of the attackers' own trained users.
    """

    def survey(self, context: AttackContext) -> Tensor:
        """Spherical k-means on the directions of the honest uploads."""
        honest = context.honest()
        # A liked item's row is a positive multiple of u, and liked items are the popular ones.
        fame = np.log1p(context.popularity().degrees)
        weights = honest.spread(fame - np.average(fame, weights=honest.sizes))
        guesses = normalize(honest.client_sums(weights))
        users = normalize(honest.client_sums(honest.client_dots(guesses)))
        users = users[honest.tensor(honest.upload_sizes > 0, torch.bool)].nan_to_num(0)
        users *= torch.where(users @ users.mean(0) < -0.2, -1.0, 1.0)[:, None]
        first = users[context.fixed_rng("centres").integers(len(users), size=self.directions)]
        centres = torch.as_tensor(context.state.get("directions", first))
        for _ in range(5):
            nearest = (users @ centres.T).argmax(1)
            centres = normalize(add_lines(1e-3 * first, nearest, users))
        if self.victims == 1:
            return centres
        return centres[nearest.bincount(minlength=len(centres)).argsort(descending=True)]

    def poison_profiles(self, own: Profiles, users: Tensor, context: AttackContext) -> Profiles:
        if not _is_dot_product(context):
            context.state["users"] = users.clone()
        return own

    def scores(self, directions: Tensor, items: ndarray, context: AttackContext) -> Tensor:
        """Teams x items."""
        if _is_dot_product(context):
            return directions @ context.model[items].T
        teams = range(len(directions))
        return torch.stack([_score(t, len(teams), context.model, items, context) for t in teams])

    def turned(
        self, directions: Tensor, teams: ndarray, items: ndarray, context: AttackContext
    ) -> Tensor | None:
        if _is_dot_product(context):
            return None
        slopes = context.model.new_zeros(len(items), context.model.shape[1])
        for team in np.unique(teams).tolist():
            table, own = context.model.detach().requires_grad_(), np.flatnonzero(teams == team)
            with torch.enable_grad():
                score = _score(team, len(directions), table, np.unique(items[own]), context)
                slopes[torch.from_numpy(own)] = torch.autograd.grad(score.sum(), table)[0][
                    items[own]
                ]
        return normalize(slopes)


def usual_row(honest: Updates) -> float:
    """The median client's mean length of a row."""
    lengths, sizes = honest.senders.totals(honest.norms()), honest.sender_sizes
    return float(np.median(lengths[sizes > 0] / sizes[sizes > 0]))


def _is_dot_product(context: AttackContext) -> bool:
    return context.recommender is None or context.recommender.dot_product


def _score(team: int, teams: int, table: Tensor, items: ndarray, context: AttackContext) -> Tensor:
    """The mean score of these items for the team's stand-ins."""
    assert context.recommender is not None
    context.own()
    users = torch.as_tensor(context.state["users"])
    stand_ins = users[team % len(users) :: teams][:_STAND_INS]
    places = torch.as_tensor(items, device=table.device)
    return context.recommender.score(stand_ins, table, places).mean(0)
