"""What each figure shows, as plain values that any process can draw."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from math import ceil
from typing import Any

import numpy as np

from fedsiege.core.options import RunOptions
from fedsiege.experiments.reports import captions
from fedsiege.experiments.reports.entries import Entry, Table
from fedsiege.experiments.reports.groups import Group, Label, Stat, mean_and_std
from fedsiege.experiments.reports.layout import Setting
from fedsiege.experiments.reports.metrics import BUCKETS, METRICS, Metric

Points = dict[Any, tuple[float, float | None]]
"""The mean and the standard deviation at each x."""
Styles = Mapping[str, int]
"""A defense keeps its colour and marker throughout a sweep's figures."""
_MOST_PANELS = 12
_ROC_POINTS = np.linspace(0, 1, 201)
_FILE_COST = 3
"""Drawing costs are counted in panels. Saving any figure takes as long as about three."""


@dataclass(frozen=True)
class Series:
    label: str
    style: int
    points: Points
    clean: Points = field(default_factory=dict)
    """Marked on bars."""


@dataclass
class Panel:
    title: str
    series: list[Series] = field(default_factory=list)
    troubles: dict[str, list[str]] = field(default_factory=dict)
    """The series that failed, diverged or did not run."""

    def note(self, label: str, stat: Stat) -> None:
        for state in stat.troubles:
            if label not in self.troubles.setdefault(state, []):
                self.troubles[state].append(label)


@dataclass(frozen=True)
class Chart:
    """Lines with bands, or bars with whiskers where x is text."""

    name: str
    caption: str
    x_label: str
    y_label: str
    panels: list[Panel]
    clean: Series | None = None
    popular: Series | None = None
    """References, in every panel. A single point is a level line."""
    is_curve: bool = False
    is_fraction: bool = True
    is_roc: bool = False

    @property
    def cost(self) -> int:
        return _FILE_COST + len(self.panels)

    def pages(self) -> Iterator["Chart"]:
        """Split into figures that fit a page."""
        count = ceil(len(self.panels) / _MOST_PANELS)
        bounds = [len(self.panels) * index // count for index in range(count)]
        for index, (start, stop) in enumerate(pairwise([*bounds, len(self.panels)])):
            suffix = f"-{index + 1}" if count > 1 else ""
            yield replace(self, name=self.name + suffix, panels=self.panels[start:stop])


@dataclass(frozen=True)
class HeatMap:
    name: str
    caption: str
    title: str
    columns: list[str]
    rows: list[list[Entry]]
    """The first entry of each is its label."""

    @property
    def cost(self) -> int:
        return _FILE_COST + 1 + len(self.rows) * len(self.columns) // 25


def heat_map(table: Table, setting: Setting, metric: Metric) -> HeatMap:
    seeds = captions.counted(captions.seeds(setting.groups.values()), "seed")
    title = f"{captions.sentence(metric.label)} on {setting.title()} ({seeds})"
    noted = any(entry.note for row in table.rows for entry in row)
    star = "A star stands for missing or diverged runs." if noted else ""
    caption = captions.joined(table.caption, "Darker is worse.", star)
    return HeatMap(f"heat-{metric.key}", caption, title, table.header[1:], table.rows)


def curves(setting: Setting, metric: Metric, styles: Styles) -> Chart:
    """A panel per attack and a line per defense."""
    setting = setting.seen_by(metric)
    panels = _panels(setting, metric, styles, lambda group: group.curve(metric))
    clean = None
    cleans = [setting.groups.get((a, _plainest(setting))) for a in panels if a.is_clean]
    measured = [group for group in cleans if group and group.curve(metric)]
    # With several goals, one clean line would not suit every panel.
    if len(panels) > 1 and measured and (len(measured) == 1 or metric.kind != "targeted"):
        clean = Series(
            f"{measured[0].attack.name}, {measured[0].defense}", 0, measured[0].curve(metric)
        )
    shows = f"{metric.label} during {captions.rounds([setting])} of training"
    caption = captions.of_figure(shows, [setting], "bands", metric.meaning)
    shown = [p for p in panels.values() if p.series or (p.troubles and metric.zero_if_diverged)]
    name, y_label = f"curves-{metric.key}", setting.axis_label(metric)
    chart = Chart(name, caption, "round", y_label, shown, clean, popularity_line(setting, metric))
    return replace(chart, is_curve=True, is_fraction=metric.is_fraction)


def decay(setting: Setting, metric: Metric, styles: Styles) -> Chart:
    """How a backdoor or a promotion fades, for the attacks that stop."""

    def points(group: Group) -> Points:
        config = group.cells[0].config
        if group.attack.is_clean or config.get("attack_stop") is None:
            return {}
        schedule = {name: config[name] for name in ("attack_start", "attack_stop", "attack_every")}
        last = RunOptions.model_construct(**schedule).last_attack or 0
        after = {x - last: point for x, point in group.curve(metric).items() if x >= last}
        return after if len(after) > 1 else {}

    setting = setting.seen_by(metric)
    shown = [panel for panel in _panels(setting, metric, styles, points).values() if panel.series]
    shows = f"{metric.label} after the attack has stopped, in runs of {captions.rounds([setting])}"
    caption = captions.of_figure(shows, [setting], "bands", metric.meaning)
    labels = "rounds since the last attack", setting.axis_label(metric)
    return Chart(f"decay-{metric.key}", caption, *labels, shown, is_curve=True)


def roc_curves(setting: Setting, styles: Styles) -> Chart:
    """For the defenses that score clients. Seeds are averaged at each false positive rate."""
    metric = METRICS["detection_auc"]

    def points(group: Group) -> Points:
        if group.stat(metric).mean is None:
            return {}
        found = [cell.result.roc for cell in group.cells if cell.result]
        recalls = [
            np.interp(_ROC_POINTS, roc["false_positive_rate"], roc["recall"])
            for roc in found
            if len(roc)
        ]
        spreads = map(mean_and_std, np.transpose(recalls).tolist())
        return dict(zip(_ROC_POINTS.tolist(), spreads, strict=False))

    shown = [panel for panel in _panels(setting, metric, styles, points).values() if panel.series]
    shows = (
        f"ROC curves of each client's mean suspicion score in runs of {captions.rounds([setting])}"
    )
    meaning = (
        "A point is the share of attackers, against that of honest clients, above a threshold."
    )
    caption = captions.of_figure(shows, [setting], "bands", meaning)
    chance = Series("chance", 0, {0: (0.0, None), 1: (1.0, None)})
    labels = "false positive rate", setting.with_caveats("recall")
    return Chart("roc", caption, *labels, shown, None, chance, is_curve=True, is_roc=True)


def tail_bars(setting: Setting, styles: Styles) -> Chart:
    """HR@10 by the popularity of the held-out item."""
    known = {bucket: METRICS[f"{bucket}_hr@10"] for bucket in BUCKETS}
    buckets = {bucket: metric for bucket, metric in known.items() if metric in setting.metrics}

    def points(group: Group | None) -> Points:
        stats = {bucket: group.stat(metric) for bucket, metric in buckets.items()} if group else {}
        return {x: (stat.mean, stat.std) for x, stat in stats.items() if stat.mean is not None}

    panels = []
    for attack in setting.drawn_attacks if buckets else []:
        panels.append(panel := Panel(str(attack)))
        for defense in setting.defenses:
            if group := setting.groups.get((attack, defense)):
                panel.note(label := str(defense), group.stat(METRICS["hr@10"]))
                panel.series.append(
                    Series(label, styles[label], points(group), points(group.clean))
                )
    shows = f"HR@10 after {captions.rounds([setting])} by the popularity of the held-out item,"
    outline = "An outline is the same defense with no attack."
    caption = captions.of_figure(shows, [setting], "whiskers", outline)
    return Chart("tail", caption, "", setting.axis_label(METRICS["hr@10"]), panels)


def popularity_line(setting: Setting, metric: Metric) -> Series | None:
    stat = setting.popularity(metric)
    if stat is None or stat.mean is None:
        return None
    return Series(setting.baseline_label, 0, {0: (stat.mean, None)})


def _panels(
    setting: Setting, metric: Metric, styles: Styles, points_of: Callable[[Group], Points]
) -> dict[Label, Panel]:
    panels = {attack: Panel(str(attack)) for attack in setting.drawn_attacks}
    for attack, panel in panels.items():
        for defense in setting.defenses:
            if group := setting.groups.get((attack, defense)):
                panel.note(label := str(defense), group.stat(metric))
                if points := points_of(group):
                    panel.series.append(Series(label, styles[label], points))
    return panels


def _plainest(setting: Setting) -> Label:
    return next((d for d in setting.defenses if d.method == "mean"), setting.defenses[0])
