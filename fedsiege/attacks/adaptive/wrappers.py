"""Attacks that change the rows of any other attack (ours)."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, create_model

from fedsiege.attacks.adaptive.aims import Size, unit_rows
from fedsiege.attacks.adaptive.hiding import Hiding, probed, usual_radius
from fedsiege.attacks.adaptive.lures import Luring
from fedsiege.attacks.adaptive.veils import Veiled
from fedsiege.core.errors import InputError
from fedsiege.core.ranges import Range, Ranges
from fedsiege.plugins.functions import FromFunction
from fedsiege.plugins.references import Named
from fedsiege.protocol.attack import Attack, AttackContext, Knowledge
from fedsiege.protocol.catalogues import ATTACKS
from fedsiege.updates.parts import Parts
from fedsiege.updates.rows import Updates


class Wrapper(Attack):
    """Takes the parameters of the attack that it wraps, and has its hooks and its limits."""

    source = "ours"
    checked = "ours"

    of: Any
    """The attack to wrap: a name, or FILE.py:NAME. Its parameters follow, among these."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], *, kind: str = "option") -> Self:
        if hasattr(cls, "wrapped"):
            return super().parse(values, kind=kind)
        of = values.get("of", cls.model_fields["of"].default)
        given = {key: value for key, value in values.items() if key not in cls.model_fields}
        inner = ATTACKS.build(Named(of, given) if isinstance(of, str) else of)
        # Values that came with the named object count too.
        given = {key: getattr(inner, key) for key in inner.model_fields_set}
        own = {key: value for key, value in values.items() if key in cls.model_fields}
        return _fused(cls, type(inner)).parse(given | own, kind=kind)

    def slip(self) -> str | None:
        return None if hasattr(self, "wrapped") else "must be named in text, as in amplify:of=ipm"

    def forge(self, context: AttackContext) -> Updates:
        return self.change(self._inner.forge(context), context)

    def forge_parts(self, context: AttackContext) -> Parts[Updates]:
        parts = zip(
            self._inner.forge_parts(context).present(),
            Parts(context, context.shared).present(),
            strict=False,
        )
        return Parts(*(self.change(rows, part) for rows, part in parts))

    def change(self, forged: Updates, context: AttackContext) -> Updates:
        raise NotImplementedError

    @cached_property
    def _inner(self) -> Attack:
        kind: type[Attack] = getattr(self, "wrapped")  # noqa: B009
        return kind(
            **{key: getattr(self, key) for key in self.model_fields_set & {*kind.model_fields}}
        )


class Amplify(Wrapper):
    """Multiply another attack's rows, or their distance from the honest mean if it knows that."""

    knows: ClassVar[tuple[Knowledge, ...]] = ()

    of: Any = "sign-flip"
    by: Annotated[float, Field(ge=-1e30, le=1e30)] = 10.0
    """The factor. A negative one puts the rows on the other side."""

    def change(self, forged: Updates, context: AttackContext) -> Updates:
        values = forged.values * self.by
        if Knowledge.HONEST_UPDATES in self.knows and not self.promotes:
            groups = np.zeros(len(values), np.int64)
            groups[forged.source] = forged.group_of
            mean = context.honest().means()
            values.add_(mean if forged.groups == 1 else mean[groups], alpha=1 - self.by)
        return replace(forged, values=values, room=None)


class Disguise(Wrapper, Luring, Veiled):
    """Keep the direction of another attack, and hide it as `probe` hides its shift."""

    knows: ClassVar[tuple[Knowledge, ...]] = (Knowledge.HONEST_UPDATES, Knowledge.DEFENSE)
    search_ranges: ClassVar[Ranges] = {
        "distance": Range(0.1, 10, log=True),
        "scatter": Range(0, 1.5),
        "tries": (1, 3),
        "decoys": (0.0, 0.3, 0.5, 0.7),
        "lure": ("huge", "copy"),
        "loudness": Range(0, 1.5),
        "sidestep": (False, True),
        "familiar": (0, 15, 30, 60, 150),
    }
    search_starts = (
        "",
        "decoys=0.7,lure=copy,distance=3,tries=1",
        "tries=1,distance=0.3",
        "loudness=0.5,sidestep=true",
        "familiar=60,tries=1,distance=0.55",
    )

    of: Any = "label-flip"
    distance: Size = 0.7
    """From the honest mean to the attackers', in usual distances of a row from the mean."""
    scatter: Size = 1.0
    """How far the attackers lie from each other, against honest clients."""
    tries: Annotated[int, Field(ge=1, le=30)] = 3
    """How many distances to try on the defense in each round. With 1 the distance is fixed."""

    def change(self, forged: Updates, context: AttackContext) -> Updates:
        honest = context.honest()
        forged = self.familiarised(forged, honest, context)
        centre = forged.means()
        mean = honest.means()
        direction = unit_rows(centre - mean) * forged.tensor(forged.sizes > 0)[:, None]
        direction = self.veiled(direction, honest, context)
        hiding = Hiding.of(forged, centre, mean, direction, usual_radius(honest, mean))
        lured = self.luring(forged, context)
        return probed(
            lambda z: lured(hiding.at(z, self.scatter)),
            direction,
            self.distance,
            self.tries,
            context,
        )


@lru_cache(maxsize=64)
def _fused(wrapper: type[Wrapper], inner: type[Attack]) -> Any:
    """One class that is both. It bears the wrapper's name, so its text finds it again."""
    if shared := wrapper.model_fields.keys() & inner.model_fields.keys():
        raise InputError(f"cannot wrap an attack that also has a parameter {min(shared)!r}")
    bases: Any = (wrapper,) if issubclass(inner, FromFunction) else (wrapper, inner)
    fields: Any = {name: (field.annotation, field) for name, field in inner.model_fields.items()}
    name, module = wrapper.__name__, wrapper.__module__
    create: Any = create_model
    fused = create(name, __base__=bases, __module__=module, **fields)
    fused.wrapped, fused.knows = inner, tuple(dict.fromkeys((*inner.knows, *wrapper.knows)))
    fused.needs = (*inner.needs, *wrapper.needs)
    return fused
