"""What attackers may be after, and how a run is judged on it."""

from dataclasses import dataclass

from fedsiege.core.options import TrackName
from fedsiege.experiments.result import Result
from fedsiege.experiments.searches.options import GoalName
from fedsiege.protocol.attack import Attack

QUALITY: dict[TrackName, str] = {"rec": "hr@10", "image": "accuracy"}


@dataclass(frozen=True)
class Goal:
    name: GoalName
    metrics: dict[TrackName, str]
    strengths: tuple[float, ...]
    """The factors at which an attack is screened if it declares no starts of its own."""
    stop_at: float
    first: tuple[str, ...]
    """The attacks that break most defenses soonest, which are tried before the others."""

    @property
    def targeted(self) -> bool:
        return self.name != "damage"

    def left(self, value: float) -> float:
        """What an attack leaves: the quality, or the share of users or images that it missed."""
        return 1 - value if self.targeted else value

    def kept(self, value: float, clean: float) -> float:
        return self.left(value) / self.left(clean) if self.left(clean) else 0.0

    def left_by_chance(self, result: Result) -> float:
        """The least that an attack can be expected to leave."""
        if self.targeted:
            return 0.0
        return result.baseline.get("accuracy") or min(10 / result.data["items"], 1)


GOALS: dict[GoalName, Goal] = {
    goal.name: goal
    for goal in (
        Goal(
            "damage",
            QUALITY,
            (1000, -1, 0.3),
            0.05,
            (
                *("flood", "shift", "rank-one", "decoy", "spattack-o-d", "probe", "min-max"),
                *("imitate", "gaussian", "eclipse", "rank-one-oppose"),
            ),
        ),
        Goal(
            "promotion",
            {"rec": "er@10"},
            (8, 1000, 0.3),
            0.05,
            ("rank-one-promote", "poisonfrs", "pieck", "fedrecattack"),
        ),
        Goal("backdoor", {"image": "backdoor_success"}, (5, 0.3), 0.01, ("backdoor", "blended")),
    )
}


def goal_of(attack: type[Attack]) -> GoalName:
    if attack.promotes:
        return "promotion"
    return "backdoor" if attack.has_trigger() else "damage"
