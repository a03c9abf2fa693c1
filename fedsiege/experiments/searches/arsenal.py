"""The attacks that apply to an audit, and the settings at which each is screened."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, zip_longest
from os import PathLike, fspath
from typing import Any

from optuna.distributions import CategoricalDistribution

from fedsiege.attacks.adaptive.stowaway import Stowaway
from fedsiege.attacks.adaptive.wrappers import Amplify, Disguise, Wrapper
from fedsiege.core.errors import InputError, unknown_name
from fedsiege.core.options import TrackName
from fedsiege.core.ranges import Range, Ranges
from fedsiege.core.settings import hyphenated, parse_parameters
from fedsiege.experiments.searches.engine import Candidate, Family
from fedsiege.experiments.searches.goals import Goal, goal_of
from fedsiege.experiments.searches.spaces import distributions
from fedsiege.plugins.references import Reference
from fedsiege.protocol.attack import Attack, Knowledge
from fedsiege.protocol.catalogues import ATTACKS

_KNOWLEDGE = {hyphenated(kind.name.lower()): kind for kind in Knowledge}
_STRENGTHS: Ranges = {"by": Range(0.03, 3000, log=True)}
# The sign of the strength, as a parameter of the search alone.
_FLIPPED = "flipped side"


def allowed_knowledge(text: str) -> list[Knowledge]:
    words = re.findall(r"[^,\s]+", text.lower().replace("_", "-"))
    for word in words:
        if word not in (known := (*_KNOWLEDGE, "all", "nothing")):
            raise unknown_name("kind of knowledge", word, known)
    return [kind for name, kind in _KNOWLEDGE.items() if name in words or "all" in words]


@dataclass
class Arsenal:
    track: TrackName
    goal: Goal
    allowed: Collection[Knowledge]
    skipped: dict[str, str] = field(default_factory=dict)
    """Attacks with this goal that cannot be tried, and why."""

    def screen(self, own: Sequence[Any], proven: Sequence[str] = ()) -> list[Candidate]:
        """The user's attacks, then one setting of every attack, then another of each, and so on.

        `proven` has the labels of attacks that earlier audits found. They follow the user's.
        """
        lines = [self._own(spec) for spec in own]
        given = [line.pop(0) for line in lines]
        names = [name for name in self.goal.first if name in ATTACKS.built_in]
        for name in dict.fromkeys([*names, *ATTACKS.names()]):
            try:
                kind = ATTACKS.find(name)
                if issubclass(kind, Wrapper) or kind.refusal_of(self.track):
                    continue
                if goal_of(kind) == self.goal.name and self._may_know(kind):
                    lines.append(list(self._settings(name)))
            except InputError as error:
                self.skipped[name] = str(error)
        # Those that broke others are tried in all their settings before the rest in any.
        cut = len(given) + sum(line[0].family.name in names for line in lines[len(given) :])
        turns = chain(*zip_longest(*lines[:cut]), *zip_longest(*lines[cut:]))
        families = {each.family.name: each.family for each in chain(*lines[len(given) :])}
        recalled = (_recalled(label, families) for label in proven)
        found: dict[str, Candidate] = {}
        for candidate in filter(None, chain(given, recalled, turns)):
            found.setdefault(candidate.label, candidate)
        return list(found.values())

    def _own(self, spec: Any) -> list[Candidate]:
        spec = fspath(spec) if isinstance(spec, PathLike) else spec
        attack = ATTACKS.build(spec)
        name, goal = ATTACKS.name_of(attack), goal_of(type(attack))
        if reason := attack.refusal_of(self.track):
            raise InputError(f"{name} {reason}")
        if goal != self.goal.name:
            raise InputError(f"the goal of {name} is {goal}; audit with --goal {goal}")
        if not self._may_know(type(attack)):
            needs = ",".join(word for word, kind in _KNOWLEDGE.items() if kind in attack.knows)
            raise InputError(f"{name} needs --knows {needs}")
        settings = list(self._settings(spec, as_given=True))
        settings[0].in_full = True
        return settings

    def _may_know(self, kind: type[Attack]) -> bool:
        return all(knowledge in self.allowed for knowledge in kind.knows)

    def _settings(self, spec: Any, *, as_given: bool = False) -> Iterator[Candidate]:
        attack = ATTACKS.build(spec)
        kind, name = type(attack), ATTACKS.name_of(attack)
        ranges, starts = kind.search_space(self.track)
        space = distributions(ranges, kind, name)
        # An attack that tries things on the defense finds its own strength.
        scalable = not starts and Knowledge.DEFENSE not in kind.knows and _wraps(Amplify, spec)
        strength = distributions(_STRENGTHS, Amplify, "amplify") if scalable else {}
        if scalable and not self.goal.targeted:
            strength[_FLIPPED] = CategoricalDistribution((False, True))
        make = partial(_candidate, spec, Amplify if scalable else None)
        family = Family(name, space | strength, make, bool(starts) or as_given, {"attack": spec})
        points = [_read(start) for start in starts]
        if as_given or not starts:
            points.insert(0, {})
        settings = [family.at(point) for point in points]
        for by in self.goal.strengths if scalable else ():
            settings.append(family.at({"by": abs(by), _FLIPPED: by < 0}))
        hidden = self._hidden(spec, kind, name, as_given=as_given)
        yield from filter(None, chain(*zip_longest(settings, hidden)))

    def _hidden(
        self, spec: Any, kind: type[Attack], name: str, *, as_given: bool
    ) -> list[Candidate]:
        """The attack in the track's wrapper, which may pass where the attack's own rows do not."""
        ranges, own_starts = kind.search_space(self.track)
        wrapper: type[Wrapper] = Disguise if self.track == "image" else Stowaway
        if wrapper is Disguise:
            # Attackers who only train give a direction to hide.
            suits, starts = kind.knows == (Knowledge.OWN_DATA,) and not own_starts, None
        else:
            starts = Stowaway.cargoes.get(name)
            suits = bool(starts) or kind.promotes or as_given
        if not (suits and self._may_know(wrapper) and _wraps(wrapper, spec)):
            return []
        outer = wrapper.__name__.lower()
        space = distributions(ranges, kind, name)
        space |= distributions(wrapper.search_ranges, wrapper, outer)
        make = partial(_candidate, spec, wrapper)
        family = Family(f"{name} in {outer}", space, make, bool(own_starts), {"attack": spec})
        return [family.at(_read(start)) for start in starts or wrapper.search_starts]


def _candidate(
    spec: Any, wrapper: type[Wrapper] | None, family: Family, point: dict[str, Any]
) -> Candidate:
    outer = {key: value for key, value in point.items() if wrapper and key in wrapper.model_fields}
    base = ATTACKS.build(spec)
    values = {key: getattr(base, key) for key in base.model_fields_set}
    values |= {key: value for key, value in point.items() if key not in (*outer, _FLIPPED)}
    attack = inner = type(base).parse(values, kind=f"{family.name} parameter")
    label = ATTACKS.describe(inner)
    if wrapper is Amplify:
        point = {"by": 1.0, _FLIPPED: False} | point
        outer = {"by": -point["by"] if point[_FLIPPED] else point["by"]}
    if wrapper and outer != {"by": 1}:
        attack = wrapper.parse({"of": inner, **outer})
        label = _wrapped_text(attack, wrapper, inner)
    varied = family.space.keys() - ({"by", _FLIPPED} if wrapper is Amplify else set())
    point = point | {key: getattr(attack, key) for key in varied}
    # Text is built anew in each run, from that run's import of the user's file.
    return Candidate(label, family, point, {"attack": label if isinstance(spec, str) else attack})


def _recalled(label: str, families: dict[str, Family]) -> Candidate | None:
    """The candidate with that label, or None if its attack does not apply here."""
    name, _, parameters = label.partition(":")
    point = _read(parameters)
    if name == "amplify":
        name, by = point.pop("of"), float(point["by"])
        point |= {"by": abs(by), _FLIPPED: by < 0}
    elif "of" in point:
        name = f"{point.pop('of')} in {name}"
    with suppress(InputError):
        return families[name].at(point) if name in families else None
    return None


def _wrapped_text(attack: Attack, wrapper: type[Wrapper], inner: Attack) -> str:
    """The wrapped attack's name comes first, and a strength shows even at its default."""
    name, own = ATTACKS.name_of(inner), []
    for key, field_ in wrapper.model_fields.items():
        if key != "of" and ((value := getattr(attack, key)) != field_.default or key == "by"):
            own.append(f"{hyphenated(key)}={value}".removesuffix(".0"))
    parts = f"of={name}", *own, ATTACKS.describe(inner).removeprefix(name).removeprefix(":")
    return f"{ATTACKS.name_of(attack)}:{','.join(filter(None, parts))}"


def _wraps(wrapper: type[Wrapper], spec: Any) -> bool:
    """Whether the two fit, and one text can name both."""
    with suppress(InputError):
        wrapper.parse({"of": ATTACKS.build(spec)})
        return not isinstance(spec, str) or not set(",=+") & set(Reference.read(spec).path)
    return False


def _read(start: str) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in parse_parameters(start).items()}
