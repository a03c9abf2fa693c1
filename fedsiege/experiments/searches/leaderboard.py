"""Audit every defense on every board, at its best scope."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from math import ceil
from pathlib import Path

import torch

from fedsiege.attacks.adaptive.stowaway import Stowaway
from fedsiege.core.errors import FedsiegeError, InputError, unknown_name
from fedsiege.core.options import Scope, TrackName
from fedsiege.experiments.config import make_config
from fedsiege.experiments.searches.audit import Auditor
from fedsiege.experiments.searches.boards import (
    SLOW_PER_ITEM,
    STOP_AT,
    Board,
    Entry,
    add_entry,
    read_results,
)
from fedsiege.experiments.searches.engine import Candidate
from fedsiege.experiments.searches.leaderboard_page import page
from fedsiege.experiments.searches.options import AuditOptions
from fedsiege.experiments.searches.setting import Setting
from fedsiege.experiments.simulation import Simulation
from fedsiege.experiments.sweeps.atomic import write_atomically
from fedsiege.experiments.sweeps.batches import Batches, open_batches
from fedsiege.experiments.sweeps.identity import code_version
from fedsiege.experiments.sweeps.options import SweepOptions
from fedsiege.protocol.catalogues import DEFENSES
from fedsiege.protocol.defense import Transform

_AFTER_A_TRANSFORM = "trimmed-mean"
_AT_HOME = 2
"""What an attack's win on the same board counts for, against one on another."""
# Attackers outnumber a rare item's honest rows, so these ruin most rules that work per item.
_OUTVOTING = {"damage": "spattack-o-d", "promotion": "poisonfrs:tracking=true"}
# And these pass most rules that judge whole uploads.
_PASSING = {
    goal: [f"stowaway:of={attack},{start}" for start in Stowaway.cargoes[attack]]
    for goal, attack in (("damage", "rank-one"), ("promotion", "rank-one-promote"))
}
_SCOPES: dict[TrackName, tuple[Scope | None, ...]] = {"rec": ("client", "item"), "image": (None,)}
_TINY: dict[TrackName, dict[str, object]] = {
    "rec": {"dataset": "synthetic:users=40,items=30", "dimension": 4},
    "image": {"dataset": "digits", "model": "logistic", "clients": 20, "local_steps": 1},
}


def contenders() -> dict[str, str]:
    """Each built-in name, and the defense that stands for it."""
    return {
        name: f"{name}+{_AFTER_A_TRANSFORM}" if issubclass(DEFENSES.find(name), Transform) else name
        for name in DEFENSES.built_in
    }


@dataclass
class Leaderboard:
    boards: dict[str, Board]
    results: Path
    trials: int | None = None
    seeds: int = 3
    counts: dict[str, int] = field(default_factory=lambda: {"ran": 0, "reused": 0, "failed": 0})

    def waiting(
        self, boards: Sequence[str], defenses: Sequence[str], *, only_missing: bool
    ) -> list[tuple[str, str]]:
        """Those of the chosen entries, by default all, that this code and budget have not made."""
        names, stored = contenders(), read_results(self.results)
        for kind, chosen, known in ("setting", boards, self.boards), ("defense", defenses, names):
            for name in set(chosen) - {*known, *(names.values() if kind == "defense" else ())}:
                raise unknown_name(kind, name, known)
        wanted = [names.get(name, name) for name in defenses or names]
        pairs = dict.fromkeys((board, name) for board in boards or self.boards for name in wanted)
        waiting = [
            (board, name)
            for board, name in pairs
            if (entry := stored.get(board, {}).get(name)) is None
            or not (only_missing or self._stamp().items() <= entry.items())
        ]
        self.counts["reused"] = len(pairs) - len(waiting)
        return waiting

    def run(self, pairs: list[tuple[str, str]], out: str, options: SweepOptions) -> None:
        """Add each entry to the file as soon as it is made."""
        with open_batches(out, options) as batches:
            # Missing data must show at once, and must not pass for a defense's refusal.
            for board in dict.fromkeys(name for name, _ in pairs):
                self._auditor(self.boards[board], "mean", None, batches)
            for number, (board, defense) in enumerate(pairs, 1):
                print(f"[{number}/{len(pairs)}] {board}: {defense}", file=sys.stderr, flush=True)
                try:
                    entry = self._entry(self.boards[board], defense, batches) | self._stamp()
                except FedsiegeError as error:
                    print(f"Failed: {board}: {defense}: {error}", file=sys.stderr)
                    self.counts["failed"] += 1
                    continue
                finally:
                    batches.drop_checkpoints()
                add_entry(self.results, board, defense, entry, batches.folder / "leaderboard.lock")
                self.counts["ran"] += 1
                self.write_page()

    def write_page(self) -> Path:
        text = page(self.boards, list(contenders().values()), read_results(self.results))
        write_atomically(path := self.results.with_suffix(".md"), text.encode())
        return path

    def _stamp(self) -> Entry:
        return {"code": code_version(), "budget": self.trials, "seeds": list(range(self.seeds))}

    def _auditor(
        self, board: Board, defense: str, scope: Scope | None, batches: Batches
    ) -> Auditor:
        setting = Setting(board.task, board.options | {"defense": defense, "scope": scope}, batches)
        wishes = AuditOptions(
            goal=board.goal, trials=self.trials, seeds=self.seeds, stop_at=STOP_AT
        )
        return Auditor(setting, wishes, proven=self._proven(board, defense, scope))

    def _proven(self, board: Board, defense: str, scope: Scope | None) -> list[str]:
        """The worst attacks so far on boards with this goal.

        Its own last worst goes first, so that a short audit forgets nothing. Next come those that
        broke it elsewhere, and then those that beat most others.
        """
        beaten, its_own = Counter[str](), list[str]()
        for name, entries in read_results(self.results).items():
            other = self.boards.get(name)
            if not other or (other.task, other.goal) != (board.task, board.goal):
                continue
            for victim, entry in entries.items():
                if "refused" not in entry and entry["scope"] == scope:
                    attack = entry["worst"]["attack"]
                    beaten[attack] += entry["trials"] * (_AT_HOME if other is board else 1)
                    if victim == defense and (other is board or entry["broken"]):
                        its_own.insert(0 if other is board else len(its_own), attack)
        best = (attack for attack, _ in beaten.most_common(ceil((self.trials or 60) / 2)))
        passing = _PASSING[board.goal] if scope == "client" else []
        return list(dict.fromkeys([*its_own, *passing, *best]))

    def _entry(self, board: Board, defense: str, batches: Batches) -> Entry:
        auditors, reasons = [], []
        for scope in _SCOPES[board.task][: 1 if defense == SLOW_PER_ITEM else None]:
            try:
                auditors.append(self._auditor(board, defense, scope, batches))
            except InputError as error:
                reasons.append(str(error).partition(" (in the cell")[0])
        if not auditors:
            return {"refused": reasons[0]}
        searched = list(_searched(auditors))
        auditor, finalists = max(searched, key=lambda pair: pair[1][0].score)
        found = auditor.report(finalists)
        rule = auditor.setting.config.build_server().defense
        return {
            "scope": found.scope,
            "trusted_data": rule.needs_reference,
            "true_f": _uses_the_count(board.task, defense, found.scope),
            "kept": found.kept,
            "broken": found.broken,
            "stopped_early": found.stopped_early,
            "trials": sum(each.trials_spent for each, _ in searched),
            "screened": found.screened,
            "applicable": found.applicable,
            "runs": len(set.union(*(each.setting.cells for each in auditors))),
            **{name: asdict(figure) for name, figure in found.baselines.items()},
            "worst": asdict(found.worst),
        }


def _searched(auditors: list[Auditor]) -> Iterator[tuple[Auditor, list[Candidate]]]:
    """A scope is searched only for as long as it may be the best, judged on validation data."""
    best = None
    for auditor in auditors:
        if best is not None and auditor.falls_to(_OUTVOTING[auditor.goal.name], best):
            continue
        finalists = auditor.search(enough=best or 0.0)
        best = max(best or 0.0, finalists[0].score)
        yield auditor, finalists


@cache
def _uses_the_count(task: TrackName, defense: str, scope: str | None) -> bool:
    """Whether a tiny run changes with the number of attackers that the defense is told of."""
    options = _TINY[task] | {"defense": defense, "scope": scope, "attack": "scale", "rounds": 15}
    models = []
    for told in 0.05, 0.15:
        simulation = Simulation(make_config(task, options | {"assumed_malicious": told}))
        simulation.run()
        models.append(simulation.model.main.nan_to_num())
    return not torch.equal(*models)
