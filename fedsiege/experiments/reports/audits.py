"""The audits that are saved in a folder of results, as tables and figures."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedsiege.core.errors import InputError
from fedsiege.experiments.reports import captions
from fedsiege.experiments.reports.charts import Chart, Panel, Points, Series, Styles
from fedsiege.experiments.reports.contents import Block, Chapter, Section
from fedsiege.experiments.reports.entries import Entry, Scale, Table
from fedsiege.experiments.reports.groups import Stat, option_text
from fedsiege.experiments.reports.metrics import METRICS, caveats
from fedsiege.experiments.reports.names import Names
from fedsiege.experiments.sweeps.cells import Sweep

_NO_PROOF = "A search gives no proof: a stronger attack may exist."


def audit_sections(folder: Path, chapters: list[Chapter]) -> list[Section]:
    """Newest first, so that of two alike, the later one has the plain file name."""
    paths = sorted(folder.glob("audit-*.json"), key=lambda p: (-p.stat().st_mtime_ns, p.name))
    names = {key: name for part in chapters[::-1] for key, name in part.sweep.names.items()}
    styles = {key: style for part in chapters[::-1] for key, style in part.styles.items()}
    sections = []
    for path in paths:
        try:
            audit = ShownAudit.of(json.loads(path.read_bytes()), names)
            items = Block(f"Against {audit.found['goal']}", [audit.table(), audit.chart(styles)])
        except (OSError, ValueError, LookupError, TypeError):
            raise InputError(f"{path} is damaged; delete it and run its audit again") from None
        sections.append(Section(f"Audit of {audit.defense} on {audit.data}", [items]))
    return sections


@dataclass(frozen=True)
class ShownAudit:
    found: Mapping[str, Any]
    """As `Audit.summary` gives it."""
    config: Mapping[str, Any]
    names: Names

    @classmethod
    def of(cls, found: Mapping[str, Any], names: Mapping[str, str]) -> "ShownAudit":
        return cls(found, found["config"], Names(Sweep("", "", [], [], names=dict(names))))

    @property
    def defense(self) -> str:
        return self.names.plain("defense", self.found["defense"], spell_out=False)

    @property
    def data(self) -> str:
        if "dataset" not in self.config:
            return "a setting given in Python"
        shown = {
            k: self.names.plain(k, self.config[k], spell_out=False) for k in ("dataset", "model")
        }
        return ", ".join(option_text(*pair) for pair in (shown | caveats(self.config)).items())

    def table(self) -> Table:
        found, metric = self.found, METRICS[self.found["metric"]]
        none, share = self.names.no_attack, option_text("malicious", found["malicious"])
        figures = [
            (f"{none}, no defense", "none", found["baselines"]["clean"]),
            (none, self.defense, found["baselines"]["no_attack"]),
            *((self._attack(each), self.defense, each) for each in found["finalists"]),
        ]
        by_seed = (zip(found["seeds"], figure["values"], strict=True) for *_, figure in figures)
        stats = [Stat.of(dict(values)) for values in by_seed]
        scale, rows, numbers = Scale.of(metric, stats), [], []
        for (attack, defense, figure), stat in zip(figures, stats, strict=True):
            note = "" if figure["status"] == "ok" else f" ({figure['status']})"
            median = Entry(f"{figure['value']:.{scale.digits}f}")
            rows.append([Entry(attack + note), median, scale.entry(stat, stat.runs)])
            numbers.append(
                {**caveats(self.config), "attack": attack, "defense": defense, "metric": metric.key}
                | {"mean": stat.mean, "std": stat.std, "seeds": stat.runs}
                | {"median": figure["value"], "status": figure["status"]}
            )
        knows = ", ".join(["model", *(kind.replace("-", " ") for kind in found["knows"])])
        broke = any(figure["status"] != "ok" for *_, figure in figures)
        caption = captions.joined(
            f"Audit of {self._setting}: the most harmful of {len(found['trials'])} attack "
            f"settings, chosen on validation data and other seeds, with {share} of clients "
            f"attacking. What attackers may know: {knows}.",
            f"The median run of {captions.counted([len(found['seeds'])], 'seed')} sets the order.",
            "Beside it is the mean ± standard deviation." if len(found["seeds"]) > 1 else "",
            metric.meaning,
            "A run that diverged or crashed counts as a full success." if broke else "",
            self._told,
            _NO_PROOF,
        )
        header = ["Attack", "Median run", "All seeds"]
        spans = [("", 1), (metric.heading, 2)]
        return Table(self._name, caption, header, rows, numbers, spans)

    def chart(self, styles: Styles) -> Chart:
        found, metric = self.found, METRICS[self.found["metric"]]

        def line(label: str, style: int, key: str) -> Series:
            points: Points = {100 * p["malicious"]: (p[key], None) for p in found["curve"]}
            return Series(label, style, points)

        own = styles.get(self.defense) or 1
        lines = [line("no defense", 0, "undefended"), line(self.defense, own, "value")]
        caption = captions.joined(
            f"Audit of {self._setting}: {metric.label} under the worst attack found, against "
            "the attackers' share of clients. One seed, that of the median run.",
            metric.meaning,
            self._told,
        )
        y_label = metric.label + (" (leaked)" if caveats(self.config) else "")
        panels = [Panel(self._attack(found["worst"]), lines)]
        return Chart(self._name, caption, "attackers' share (%)", y_label, panels)

    @property
    def _name(self) -> str:
        return f"{self.data}-{self.defense}-{self.found['goal']}"

    @property
    def _setting(self) -> str:
        defense = self._spelt_out("defense", self.found["defense"])
        rounds = captions.counted([int(self.config["rounds"])], "round")
        sample = captions.sample([self.found["baselines"]["clean"].get("user_sample")])
        return f"{defense}, after {rounds} on {self.data}, test data{sample}"

    @property
    def _told(self) -> str:
        if "assumed_malicious" not in self.config:
            return ""
        if (share := self.config["assumed_malicious"]) is None:
            return "The defense is told the true share of attackers."
        return f"The defense is told to expect {option_text('malicious', float(share))} attackers."

    def _attack(self, figure: Mapping[str, Any]) -> str:
        return self._spelt_out("attack", figure["attack"])

    def _spelt_out(self, option: str, text: str) -> str:
        """With spaces among its parameters, where a line can break."""
        shown = self.names.plain(option, text)
        return re.sub(r":([\w-]+=.*)", lambda found: f" ({found[1].replace(',', ', ')})", shown)
