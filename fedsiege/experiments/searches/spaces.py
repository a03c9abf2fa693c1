"""Declared ranges as Optuna's distributions."""

from collections.abc import Mapping
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from fedsiege.core.errors import InputError, unknown_name
from fedsiege.core.ranges import Range, Ranges
from fedsiege.core.settings import Settings, hyphenated, types_in

Distributions = dict[str, BaseDistribution]


def distributions(ranges: Ranges, owner: type[Settings], name: str) -> Distributions:
    """For these fields of `owner`, which users know as `name`."""
    found: Distributions = {}
    for written, values in ranges.items():
        if (key := written.replace("-", "_")) not in owner.model_fields:
            raise unknown_name(f"{name} parameter", written, map(hyphenated, owner.model_fields))
        if isinstance(values, Range):
            kinds = types_in(owner.model_fields[key].annotation)
            if int in kinds and float not in kinds:
                low = max(round(values.low), 1) if values.log else round(values.low)
                found[key] = IntDistribution(low, max(round(values.high), low), log=values.log)
            else:
                found[key] = FloatDistribution(values.low, values.high, log=values.log)
        elif isinstance(values, tuple | list) and values:
            found[key] = CategoricalDistribution(values)
        else:
            raise InputError(f"the range of {name}'s {written!r} must be a Range or some choices")
    return found


def nearest(point: Mapping[str, Any], space: Distributions) -> dict[str, Any]:
    """The point of the space that stands for one which may lie outside it."""
    return {key: _nearest(point.get(key), values) for key, values in space.items()}


def rounded(point: Mapping[str, Any], space: Distributions) -> dict[str, Any]:
    """With three digits to a number, so that a person can read and type it."""
    return {
        key: float(f"{value:.3g}") if isinstance(space[key], FloatDistribution) else value
        for key, value in point.items()
    }


def _nearest(value: Any, values: Any) -> Any:
    is_number = isinstance(value, int | float)
    if not isinstance(values, CategoricalDistribution):
        return min(max(value, values.low), values.high) if is_number else values.low
    if value in values.choices:
        return value
    numbers = [choice for choice in values.choices if is_number and isinstance(choice, int | float)]
    return min(numbers, key=lambda choice: abs(choice - value), default=values.choices[0])
