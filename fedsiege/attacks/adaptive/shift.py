"""Honest updates with a bounded shift (ours), in forms that know more and more."""

from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field
from torch import Tensor

from fedsiege.attacks.adaptive.aims import Aimed, Fraction, Size, unit_rows
from fedsiege.attacks.adaptive.hiding import Hiding, probed, usual_radius
from fedsiege.attacks.adaptive.lures import Luring
from fedsiege.core.options import Count, TrackName
from fedsiege.core.ranges import Range, Ranges
from fedsiege.protocol.attack import AttackContext, Knowledge
from fedsiege.updates.noise import normal
from fedsiege.updates.rows import Updates


class Drift(Aimed):
    """Add one shift to every attacker's own update, knowing nothing but those updates."""

    knows: ClassVar[tuple[Knowledge, ...]] = (Knowledge.OWN_DATA,)
    search_ranges: ClassVar[Ranges] = {
        "strength": Range(0.1, 100, log=True),
        "scatter": Range(0, 1.5),
        "swerve": (0.0, 1.0, 3.0),
        "every": (1, 2, 5, 10),
    }
    starts_on: ClassVar[dict[TrackName, tuple[str, ...]]] = {
        "image": ("", "aim=signs", "strength=3"),
        "rec": ("aim=invert,memory=1,strength=3", "aim=signs,strength=30"),
    }

    strength: Size = 0.7
    """The shift's length, in usual distances of a row from the mean."""
    scatter: Size = 1.0
    """How much each attacker keeps of its own deviation from the mean. With 0 they are alike."""
    swerve: Size = 0.0
    """Pairs of attackers add opposite noise, this many times the shift, so as to differ."""
    every: Count = 1
    """Shift in bursts: in the last of this many rounds, and behave in the others."""

    def forge(self, context: AttackContext) -> Updates:
        own, crowd = context.own(), self.crowd(context)
        mean = crowd.means()
        direction = self.direction(crowd, mean, context)
        if context.round % self.every:
            return own
        hiding = Hiding.of(own, mean, mean, direction, radius := usual_radius(crowd, mean))
        if self.swerve:
            aside = self.swerve * radius * _opposite_noise(own, context)
            hiding = replace(hiding, shifts=hiding.shifts + aside)
        return self.send(hiding, direction, context)

    def crowd(self, context: AttackContext) -> Updates:
        """The rows that stand for the honest clients."""
        return context.own()

    def send(self, hiding: Hiding, direction: Tensor, context: AttackContext) -> Updates:
        return hiding.at(self.strength, self.scatter)


class Shift(Drift):
    """Scatter as honest clients do, around their mean plus a shift of bounded length."""

    knows: ClassVar[tuple[Knowledge, ...]] = (Knowledge.OWN_DATA, Knowledge.HONEST_UPDATES)
    starts_on: ClassVar[dict[TrackName, tuple[str, ...]]] = {
        "image": (
            "",
            "sharpness=3",
            "strength=1.2,scatter=0,sharpness=3",
            "aim=signs",
            "aim=lean,strength=1",
            "aim=shun,strength=1.2",
            "aim=spread,sharpness=3",
            "strength=3,swerve=3",
            "strength=30,every=5",
        ),
        "rec": (
            "aim=invert,memory=1,strength=1",
            "aim=invert,memory=1,strength=10",
            "aim=invert,strength=3",
            "strength=3",
            "aim=signs,strength=3",
            "aim=invert,memory=1,strength=30,swerve=3",
            "aim=invert,memory=1,strength=100,every=10",
        ),
    }

    def crowd(self, context: AttackContext) -> Updates:
        return context.honest()


class Decoy(Luring, Shift):
    """Let decoys use up the defense's rejections or attention, while the rest shift far."""

    search_ranges: ClassVar[Ranges] = {
        "strength": Range(0.3, 300, log=True),
        "scatter": Range(0, 1.5),
        "decoys": Range(0.1, 0.9),
        "lure": ("huge", "copy", "zero"),
    }
    starts_on: ClassVar[dict[TrackName, tuple[str, ...]]] = {
        "image": (
            "lure=copy,decoys=0.7,strength=5",
            "decoys=0.2,strength=30",
            "strength=1.5",
            "lure=copy,strength=1.5,sharpness=3",
            "lure=zero,strength=1.5",
        ),
        "rec": (
            "aim=invert,memory=1,decoys=0.2,strength=30",
            "aim=invert,memory=1,lure=copy,strength=10",
        ),
    }

    decoys: Fraction = 0.5

    def send(self, hiding: Hiding, direction: Tensor, context: AttackContext) -> Updates:
        return self.luring(hiding.senders, context)(super().send(hiding, direction, context))


class Probe(Luring, Shift):
    """Shift as far as the defense lets through, by trying a few lengths on it in every round."""

    knows: ClassVar[tuple[Knowledge, ...]] = (*Shift.knows, Knowledge.DEFENSE)
    search_ranges: ClassVar[Ranges] = {
        "scatter": Range(0, 1.5),
        "swerve": (0.0, 1.0),
        "decoys": (0.0, 0.2, 0.5, 0.7),
        "lure": ("huge", "copy"),
    }
    starts_on: ClassVar[dict[TrackName, tuple[str, ...]]] = {
        "image": (
            "sharpness=3",
            "lure=copy,decoys=0.5,strength=2",
            "memory=0",
            "aim=signs",
            "aim=lean",
            "aim=shun",
            "aim=shun,memory=0,scatter=1.47",
            "scatter=0",
            "aim=lean,memory=0.7,sharpness=0.644,strength=2,scatter=0.394,decoys=0.5,lure=copy",
        ),
        "rec": ("aim=invert,memory=1,strength=2",),
    }

    tries: Annotated[int, Field(ge=2, le=30)] = 3
    """How many lengths to try, around the last round's best. The first is `strength`."""

    def send(self, hiding: Hiding, direction: Tensor, context: AttackContext) -> Updates:
        lured = self.luring(hiding.senders, context)
        return probed(
            lambda z: lured(hiding.at(z, self.scatter)),
            direction,
            self.strength,
            self.tries,
            context,
        )


def _opposite_noise(own: Updates, context: AttackContext) -> Tensor:
    """A unit row for each of `own`. Neighbours in a group get opposite ones, which cancel."""
    places = np.arange(len(own)) - own.spread(own.offsets[:-1])
    noise = unit_rows(normal((len(own), own.width), own.values, context.rng("swerve")))
    return noise[np.arange(len(own)) - places % 2] * own.tensor(1.0 - 2 * (places % 2))[:, None]
