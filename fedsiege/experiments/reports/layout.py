"""Where each run of a sweep goes.

An option of the attacker's labels a row, an option of the defender's labels a column, and any
other option makes a setting with tables of its own.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from fedsiege.experiments.reports.groups import NO_ATTACK, Group, Label, Options, Stat, option_text
from fedsiege.experiments.reports.metrics import BASELINES, Metric, caveats, metrics_among
from fedsiege.experiments.reports.names import Names
from fedsiege.experiments.sweeps.cells import OF_ATTACKERS, OF_PROMOTION, Cell, Sweep
from fedsiege.experiments.sweeps.current import default_options

Values = dict[str, Any]
_GOALS = (*OF_PROMOTION, "trigger")
_ATTACK_SIDE = (*OF_ATTACKERS, *_GOALS)
_DEFENSE_SIDE = ("scope", "item_count", "assumed_malicious", "root_size")
_PLACED = ("attack", "defense", "seed")
_CAVEATS = {"holdout": "validation", "leak_held_out": "leaked"}
SPANNED = ("dataset", "model")
"""Settings whose titles differ only in these also share a table."""


@dataclass
class Setting:
    """The attacks and defenses that share data and training options."""

    options: Values
    names: Names
    title_options: Options = ()
    """With their values as they are shown."""
    groups: dict[tuple[Label, Label], Group] = field(default_factory=dict)
    defenses: list[Label] = field(default_factory=list)
    by_goal: "Setting | None" = None
    """The same, with a clean row for each choice of targets and each trigger."""

    def seen_by(self, metric: Metric) -> "Setting":
        return self.by_goal if self.by_goal and metric.kind == "targeted" else self

    @property
    def baseline_label(self) -> str:
        return BASELINES[self.options["task"]]

    def axis_label(self, metric: Metric) -> str:
        return self.with_caveats(metric.label)

    def with_caveats(self, label: str, without: str = "") -> str:
        said = ", ".join(_CAVEATS[name] for name in caveats(self.options) if name != without)
        return f"{label} ({said})" if said else label

    def title(self, *without: str) -> str:
        pairs = (pair for pair in self.title_options if pair[0] not in without)
        return ", ".join(option_text(*pair) for pair in pairs)

    @cached_property
    def attacks(self) -> list[Label]:
        ordered = _ordered(attack for attack, _ in self.groups)
        return sorted(ordered, key=lambda attack: not attack.is_clean)

    @cached_property
    def drawn_attacks(self) -> list[Label]:
        """Those that get a panel. Of clean rows that differ only in the share told, the first."""
        rows: dict[Label, Label] = {}
        for row in self.attacks:
            rows.setdefault(row.without("assumed_malicious") if row.is_clean else row, row)
        return list(rows.values())

    @cached_property
    def cells(self) -> list[Cell]:
        return list({c.id: c for group in self.groups.values() for c in group.cells}.values())

    @cached_property
    def metrics(self) -> list[Metric]:
        measured = [key for cell in self.cells if cell.result for key in cell.result.metrics]
        # Even if every run failed, a table must say so.
        return metrics_among([*measured, "hr@10" if self.options["task"] == "rec" else "accuracy"])

    def popularity(self, metric: Metric) -> Stat | None:
        """The model that learns nothing, which depends only on the seed's split."""
        values = {
            cell.config["seed"]: cell.result.baseline[metric.key]
            for cell in self.cells
            if cell.result and metric.zero_if_diverged and metric.key in cell.result.baseline
        }
        return Stat.of(values) if values else None

    def shared_options(self) -> Values:
        """The options that all its attacked runs have in common."""
        configs = [cell.config for cell in self.cells]
        configs = [config for config in configs if config["attack"] != "none"] or configs
        varying = _varying(configs, configs[0])
        return {k: self.names.of(k, value) for k, value in configs[0].items() if k not in varying}


def arrange(sweep: Sweep) -> list[Setting]:
    """Every cell of the sweep, in the order of its grid."""
    by_id = {cell.id: cell for cell in sweep.cells}
    values, names = _values(sweep.cells), Names(sweep)
    attack_side = _attack_side(sweep.cells, by_id)
    attacks = _labels(values, "attack", attack_side, sweep.axes, names)
    defenses = _labels(values, "defense", _DEFENSE_SIDE, sweep.axes, names)
    elsewhere = {*_PLACED, *attack_side, *_DEFENSE_SIDE}

    settings: dict[Options, Setting] = {}
    for cell in sweep.cells:
        options = {name: value for name, value in values[cell.id].items() if name not in elsewhere}
        groups = settings.setdefault(tuple(sorted(options.items())), Setting(options, names)).groups
        attack = NO_ATTACK if _is_clean(cell) else attacks[cell.id]
        place = attack, defenses[cell.id]
        groups.setdefault(place, Group(*place, [])).cells.append(cell)
    _give_titles(list(settings.values()), sweep.axes)
    for setting in settings.values():
        _add_true_shares(setting)
        setting.defenses = _ordered(defense for _, defense in setting.groups)
        setting.by_goal = replace(setting, groups=_with_clean_rows(setting, by_id, _GOALS))
        setting.groups = _with_clean_rows(setting, by_id, ())
    return list(settings.values())


def _is_clean(cell: Cell) -> bool:
    return cell.config["attack"] == "none"


def _values(cells: list[Cell]) -> dict[str, Values]:
    """Each cell's options, by id. A defense that is told the true share has no share of its own."""
    fixed = {
        (cell.config["defense"], cell.config["assumed_malicious"])
        for cell in cells
        if cell.config["assumed_malicious"] != cell.config["malicious"] and not cell.told_grid_share
    }
    values = {}
    for cell in cells:
        config = dict(cell.config)
        if (config["defense"], config["assumed_malicious"]) not in fixed:
            config["assumed_malicious"] = None
        values[cell.id] = config
    return values


def _attack_side(cells: list[Cell], by_id: Mapping[str, Cell]) -> list[str]:
    """The known options of attackers, and any other that a clean baseline resets."""
    reset = {
        name
        for cell in cells
        if cell.clean
        for name, value in by_id[cell.clean].config.items()
        if cell.config.get(name) != value
    }
    return [*_ATTACK_SIDE, *sorted(reset - {*_ATTACK_SIDE, *_DEFENSE_SIDE, *_PLACED})]


def _labels(
    values: Mapping[str, Values], side: str, options: Sequence[str], axes: list[str], names: Names
) -> dict[str, Label]:
    """By cell id. An option is named where it varies for that method, or sets it apart."""
    uses = defaultdict(list)
    for config in values.values():
        uses[config["task"], config[side]].append(config)
    shown = {}
    for (task, method), configs in uses.items():
        defaults = default_options(task)
        apart = {name for name in axes if configs[0].get(name) != defaults.get(name)}
        shown[task, method] = {"malicious", *apart, *_varying(configs, options)}

    def label(config: Values) -> Label:
        named = [name for name in options if name in shown[config["task"], config[side]]]
        given = [(k, names.of(k, config[k])) for k in named if config.get(k) is not None]
        return Label(config[side], tuple(given), names.of(side, config[side]))

    return {cell: label(config) for cell, config in values.items()}


def _with_clean_rows(
    setting: Setting, by_id: Mapping[str, Cell], goals: Sequence[str]
) -> dict[tuple[Label, Label], Group]:
    """Its groups, each attacked one with its baseline. One clean run can serve several columns.

    Clean runs get a row for each share that their defense was told, and for each of `goals`.
    """
    attacked = [group for group in setting.groups.values() if not group.attack.is_clean]
    linked = [[by_id[cell.clean] for cell in group.cells if cell.clean] for group in attacked]
    own = [(g.defense, c) for g in setting.groups.values() if g.attack.is_clean for c in g.cells]
    runs = own + [(g.defense, c) for g, cells in zip(attacked, linked, strict=True) for c in cells]
    options = {(column, cell.id): _clean_options(cell, column, goals) for column, cell in runs}
    names = ("assumed_malicious", *goals)
    named = [name for name in names if len({o[name] for o in options.values() if name in o}) > 1]

    def place(column: Label, cell: Cell) -> tuple[Label, Label]:
        found = options[column, cell.id]
        shown = tuple((n, setting.names.of(n, found[n])) for n in named if n in found)
        return Label(NO_ATTACK.method, shown, setting.names.no_attack), column

    rows: dict[tuple[Label, Label], dict[int, Cell]] = defaultdict(dict)
    for column, cell in runs:
        # Of two runs that differ only in what they measure, take the one that measures more.
        by_seed, seed = rows[place(column, cell)], cell.config["seed"]
        by_seed[seed] = max(by_seed.get(seed, cell), cell, key=_metric_count)
    groups = {row: Group(*row, list(by_seed.values())) for row, by_seed in rows.items()}
    for group, cells in zip(attacked, linked, strict=True):
        # Without baselines, the grid may have clean runs of its own.
        told = group.cells[0].config["assumed_malicious"]
        cells += sorted(
            (cell for column, cell in own if column == group.defense),
            key=lambda cell: cell.config["assumed_malicious"] != told,
        )
        clean = groups[place(group.defense, cells[0])] if cells else None
        groups[group.attack, group.defense] = replace(group, clean=clean)
    return groups


def _clean_options(cell: Cell, column: Label, goals: Sequence[str]) -> Values:
    exposed = cell.identity["config"].get("exposure")
    names = [name for name in goals if exposed or name not in OF_PROMOTION]
    names += [] if "assumed_malicious" in dict(column.options) else ["assumed_malicious"]
    return {name: cell.config[name] for name in names if name in cell.config}


def _metric_count(cell: Cell) -> int:
    return len(cell.result.metrics) if cell.result else 0


def _add_true_shares(setting: Setting) -> None:
    """Where a fixed assumed share is the true one, the run belongs to both of those columns."""
    attacked = [group for group in setting.groups.values() if not group.attack.is_clean]
    columns = {group.defense for group in attacked}
    for group in attacked:
        config, told = group.cells[0].config, group.defense.without("assumed_malicious")
        if told in columns and config["assumed_malicious"] == config["malicious"]:
            setting.groups.setdefault((group.attack, told), Group(group.attack, told, group.cells))


def _give_titles(settings: list[Setting], axes: list[str]) -> None:
    """Name each setting by few options: one that a preset implies adds nothing."""
    for task in {setting.options["task"] for setting in settings}:
        peers = [setting for setting in settings if setting.options["task"] == task]
        named = ["dataset", *dict.fromkeys(name for p in peers for name in caveats(p.options))]
        for name in ["model", "preset", "partition", *axes, *peers[0].options]:
            if _distinct(peers, [*named, name]) > _distinct(peers, named):
                named.append(name)
        for setting in peers:
            shown = (setting.names.of(name, setting.options.get(name)) for name in named)
            setting.title_options = tuple(zip(named, shown, strict=True))


def _distinct(settings: list[Setting], names: list[str]) -> int:
    return len({tuple(setting.options.get(name) for name in names) for setting in settings})


def _varying(configs: list[Values], names: Collection[str]) -> set[str]:
    return {name for name in names if len({config.get(name) for config in configs}) > 1}


def _ordered(labels: Iterable[Label]) -> list[Label]:
    """In order of first appearance, with each method's variants together and by share."""
    variants = defaultdict(list)
    for label in dict.fromkeys(labels):
        variants[label.name.partition(":")[0]].append(label)
    return [label for alike in variants.values() for label in sorted(alike, key=_share)]


def _share(label: Label) -> float:
    return dict(label.options).get("assumed_malicious" if label.is_clean else "malicious", 0)
