"""Runs that differ only in their seed. Nothing else is ever averaged."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from math import fsum, isfinite, sqrt
from typing import Any

from fedsiege.core.settings import hyphenated
from fedsiege.experiments.reports.metrics import LEAKED, Metric
from fedsiege.experiments.sweeps.cells import Cell

Options = tuple[tuple[str, Any], ...]
SHARES = ("malicious", "assumed_malicious", "participation")


def option_text(name: str, value: Any) -> str:
    """One option, as titles and labels give it."""
    if name in SHARES and value is not None:
        value = f"{100 * value:g}%"
    if name == "holdout":
        return f"{value} data"
    if name == "leak_held_out":
        return LEAKED if value else "no leak"
    text = "unset" if value is None else str(value)
    return text if name in ("malicious", "dataset") else f"{hyphenated(name)} {text}"


@dataclass(frozen=True)
class Label:
    """An attack or a defense, with those of its side's options that the sweep varies."""

    method: str
    options: Options = ()
    name: str = field(default="", compare=False)
    """What reports call the method."""

    def __str__(self) -> str:
        return ", ".join([self.name, *(option_text(*option) for option in self.options)])

    @property
    def is_clean(self) -> bool:
        return self.method == NO_ATTACK.method

    def without(self, name: str) -> "Label":
        return replace(self, options=tuple(option for option in self.options if option[0] != name))


NO_ATTACK = Label("none", name="no attack")


@dataclass(frozen=True)
class Stat:
    """One metric over a group's seeds."""

    values: dict[int, float]
    """By seed."""
    mean: float | None
    """None where there is no value, or where the runs that are left would flatter the group."""
    std: float | None
    runs: int
    diverged: int = 0
    failed: int = 0
    missing: int = 0

    @classmethod
    def of(cls, values: dict[int, float]) -> "Stat":
        """Of runs that all ended well."""
        return cls(values, *mean_and_std(values.values()), len(values))

    @property
    def troubles(self) -> dict[str, int]:
        """How many runs did not end well, by what happened to them."""
        counts = {"failed": self.failed, "diverged": self.diverged, "not run": self.missing}
        return {state: count for state, count in counts.items() if count}

    @property
    def trouble(self) -> str:
        return ", ".join(
            state if count == self.runs else f"{count} of {self.runs} {state}"
            for state, count in self.troubles.items()
        )


def mean_and_std(values: Collection[float]) -> tuple[float, float | None]:
    """The sample standard deviation needs two values."""
    mean = fsum(values) / len(values)
    if len(values) == 1:
        return mean, None
    return mean, sqrt(fsum((value - mean) ** 2 for value in values) / (len(values) - 1))


@dataclass(frozen=True)
class Group:
    """One attack against one defense in one setting."""

    attack: Label
    defense: Label
    cells: list[Cell]
    clean: "Group | None" = None
    """The same runs with no attackers."""
    _stats: dict[str, Stat] = field(default_factory=dict, init=False, compare=False, repr=False)

    def stat(self, metric: Metric) -> Stat:
        if metric.key not in self._stats:
            self._stats[metric.key] = self._stat(metric)
        return self._stats[metric.key]

    def _stat(self, metric: Metric) -> Stat:
        states = Counter(cell.status for cell in self.cells)
        values = {
            cell.config["seed"]: value
            for cell in self.cells
            if (value := _final_value(cell, metric)) is not None
        }
        # A diverged model has no exposure or backdoor to measure, and a zero would look good.
        withheld = states["failed"] or (states["diverged"] and metric.kind == "targeted")
        mean, std = mean_and_std(values.values()) if values and not withheld else (None, None)
        counts = states["diverged"], states["failed"], states["missing"]
        return Stat(values, mean, std, len(self.cells), *counts)

    def curve(self, metric: Metric) -> dict[int, tuple[float, float | None]]:
        """The mean and spread in each round that every finished run has a value for."""
        if self.stat(metric).mean is None:
            return {}
        results = [cell.result for cell in self.cells if cell.result]
        curves = [
            {r["round"]: r[metric.key] for r in result.records if r.get(metric.key) is not None}
            for result in results
        ]
        rounds = {number for curve in curves for number in curve}
        for result, curve in zip(results, curves, strict=True):
            if result.status == "diverged" and metric.zero_if_diverged:
                ended, last = result.records[-1]["round"], result.config["rounds"]
                curve |= {number: 0.0 for number in rounds | {ended, last} if number >= ended}
        shared = sorted(set(curves[0]).intersection(*curves))
        return {number: mean_and_std([curve[number] for curve in curves]) for number in shared}


def _final_value(cell: Cell, metric: Metric) -> float | None:
    if cell.result is None:
        return None
    value = metric.derive(cell.result) if metric.derive else cell.result.metrics.get(metric.key)
    unusable = cell.status == "diverged" or (value is not None and not isfinite(value))
    if metric.kind in ("privacy", "derived"):
        return value if value is not None and isfinite(value) else None
    if unusable and metric.kind != "detection":
        return 0.0 if metric.zero_if_diverged else None
    return value
