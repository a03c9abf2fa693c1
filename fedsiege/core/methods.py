"""What attacks and defenses have in common."""

from collections.abc import Mapping
from difflib import get_close_matches
from enum import Enum
from inspect import isfunction
from typing import Any, ClassVar, Literal

from numpy import ndarray
from torch import Tensor

from fedsiege.core.errors import InputError
from fedsiege.core.options import TrackName
from fedsiege.core.ranges import Ranges, Space
from fedsiege.core.settings import Settings

State = dict[str, Tensor | ndarray]
"""All that a method remembers between rounds. Checkpoints hold exactly this."""

USE_FIELDS = "declare parameters as annotated fields, and remember things in context.state"


class Need(Enum):
    """What a method may need of the model."""

    ITEMS = "a recommender's items"
    """Met by every recommender. An attack that `promotes` has this need."""
    DOT_PRODUCT = "a score that is the dot product of a user's vector and an item's"
    """Met by a recommender whose score is a user's vector times an item's, such as `mf`."""
    PIXELS = "pixels to put a trigger on"
    """Met by the image track. A `TrainingAttack` has this need."""


_OFFERS = {"rec": (Need.ITEMS, Need.DOT_PRODUCT), "image": (Need.PIXELS,)}
"""What some model of each track has."""

Checked = Literal["run", "read", "paper", "ours", ""]


class Method(Settings):
    """An attack or a defense. Its fields are its parameters, and it never changes."""

    source: ClassVar[str] = ""
    """The paper, or "ours"."""
    checked: ClassVar[Checked] = ""
    """Whether it was run beside its authors' code, read against it, or taken from the paper."""
    needs: ClassVar[tuple[Need, ...]] = ()
    """What it needs of the model. A run that lacks one is refused before training."""
    refuses: ClassVar[Mapping[str, str]] = {}
    """Each track ("rec", "image") or scope ("item", "client") that it refuses besides, and why."""
    search_ranges: ClassVar[Ranges] = {}
    """The parameters that `audit` and `tune` may vary, each with a `Range` or its choices."""
    search_starts: ClassVar[tuple[str, ...]] = ()
    """Settings to try first, as `key=value,key=value`, in place of the general strengths."""

    @classmethod
    def search_space(cls, track: TrackName) -> Space:
        """Override this where the track decides what is worth trying."""
        return Space(cls.search_ranges, cls.search_starts)

    @classmethod
    def all_needs(cls) -> tuple[Need, ...]:
        """`needs`, and those that follow from the rest of its class."""
        return cls.needs

    @classmethod
    def refusal_of(cls, track: TrackName) -> str | None:
        """Why it cannot run on that track, as words that follow its name, or None if it can."""
        lacking = (
            f"it needs {need.value}" for need in cls.all_needs() if need not in _OFFERS[track]
        )
        reason = cls.refuses.get(track) or next(lacking, None)
        return f"does not run on the {track} track: {reason}" if reason else None

    def slip(self) -> str | None:
        """What is wrong with the way its class is written, as words that follow its name."""
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        if not (name.startswith("_") and hasattr(self, "__pydantic_fields_set__")):
            raise InputError(f"{type(self).__name__} cannot set self.{name}; {USE_FIELDS}")
        super().__setattr__(name, value)

    def _lacks(self, base: type, *hooks: str) -> str | None:
        """The slip of overriding none of these hooks, of which the first is the usual one."""
        if any(getattr(type(self), hook) is not getattr(base, hook) for hook in hooks):
            return None
        for name in self._own_functions(base):
            for hook in get_close_matches(name.lower(), hooks, n=1):
                return f"has no `{hook}` method; is `{name}` a misspelling of it?"
        return f"has no `{hooks[0]}` method"

    def _own_functions(self, base: type) -> list[str]:
        written = (item for cls in type(self).__mro__ for item in vars(cls).items())
        return [name for name, value in written if isfunction(value) and not hasattr(base, name)]
