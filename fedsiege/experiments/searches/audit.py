"""Find the attack that hurts a defense most."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from math import ceil
from os import PathLike
from typing import Any

from fedsiege.core.errors import FedsiegeError, InputError
from fedsiege.core.settings import hyphenated
from fedsiege.experiments.resolve import describe
from fedsiege.experiments.searches.arsenal import Arsenal, allowed_knowledge
from fedsiege.experiments.searches.engine import Candidate, Search
from fedsiege.experiments.searches.finals import figures, value_of
from fedsiege.experiments.searches.findings import Audit, Figure
from fedsiege.experiments.searches.goals import GOALS, QUALITY
from fedsiege.experiments.searches.options import AuditOptions
from fedsiege.experiments.searches.saving import save_json, stem_for
from fedsiege.experiments.searches.setting import Options, Setting
from fedsiege.experiments.sweeps.batches import open_batches
from fedsiege.experiments.sweeps.identity import code_version
from fedsiege.experiments.sweeps.options import SweepOptions

BROKEN_AT = 0.5
_SEARCHED = 40
_FINALISTS = 3
_SHORTEST_RUN = 8
_SHARES = (0.2, 0.5, 1, 2)
"""The curve's shares of attackers, against the audited one."""


def audit(
    task: str = "rec",
    *,
    also_try: Any = (),
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: bool = True,
    **options: Any,
) -> Audit:
    """Search for the attack that does most harm to `defense`, and measure it on fresh seeds.

    `options` are those of `fedsiege audit` and of a run. `also_try` has attacks of your own. With
    `out`, the findings and a figure are saved there, and the same call resumes.
    """
    own = {key: options.pop(key) for key in [*options] if _is_ours(key)}
    if isinstance(knows := own.get("knows"), list | tuple | set):
        own["knows"] = ",".join(str(getattr(kind, "name", kind)) for kind in knows)
    wishes = AuditOptions.parse({key: value for key, value in own.items() if value is not None})
    attacks = also_try if isinstance(also_try, list | tuple) else [also_try]
    with open_batches(out, SweepOptions(jobs, scheduler, progress=progress)) as batches:
        auditor = Auditor(Setting(task, options, batches), wishes, attacks)
        # First, so that a defense which cannot run at all is not called broken by an attack.
        auditor.baselines(auditor.candidates[0])
        found = auditor.report(auditor.search(), curve=True)
        batches.drop_checkpoints()
    if out is None:
        return found
    from fedsiege.experiments.searches.curve import draw_curve

    stem = stem_for("audit", found, auditor.setting.cells, batches.folder)
    paths = [stem.with_suffix(".json"), *draw_curve(found, stem)]
    found = replace(found, files=list(map(str, paths)))
    save_json(found.summary(), paths[0])
    return found


class Auditor:
    """One audit. Building it checks the setting, and trains nothing."""

    def __init__(
        self,
        setting: Setting,
        wishes: AuditOptions,
        own: Sequence[Any] = (),
        proven: Sequence[str] = (),
    ) -> None:
        self.setting, self.wishes, self.goal = setting, wishes, GOALS[wishes.goal]
        if "attack" in setting.options:
            raise InputError("an audit chooses the attack; add one of your own with --also-try")
        if setting.task not in self.goal.metrics:
            raise InputError(f"the goal {wishes.goal} has no meaning on the {setting.task} track")
        if not setting.config.malicious:
            raise InputError("an audit needs attackers, so malicious must be above 0")
        self.metric, self.seeds = self.goal.metrics[setting.task], setting.final_seeds(wishes.seeds)
        self.arsenal = Arsenal(setting.task, self.goal, allowed_knowledge(wishes.knows))
        self.candidates = self.arsenal.screen(own, proven)
        if not self.candidates:
            raise InputError(f"no attack with the goal {wishes.goal} knows only {wishes.knows}")
        self._own = [candidate for candidate in self.candidates if candidate.in_full]
        first = [candidate.options for candidate in self._own or self.candidates[:1]]
        setting.check([setting.options | options for options in first])
        setting.check([setting.on_validation(first[0], 0)])
        self._breakdowns: dict[str, dict[str, Any]] = {}
        self._screened = len(self.candidates)
        if wishes.trials:
            self._screened = min(self._screened, max(ceil(2 * wishes.trials / 3), len(self._own)))
        self._search = Search(self._measure, self._lengths(), setting.config.seed, self._say)

    @property
    def trials_spent(self) -> int:
        return len(self._search.tried)

    def search(self, most: int = _FINALISTS, enough: float = 0.0) -> list[Candidate]:
        """The most harmful on validation data. It also stops once one leaves only `enough`."""
        search, trials = self._search, self.wishes.trials
        search.enough = max(enough, self._ruin)
        search.screen(self.candidates[: self._screened])
        search.refine(_SEARCHED if trials is None else trials - self._screened)
        self._say("confirming the best on a second seed")
        if finalists := search.finalists(most):
            return finalists
        raise FedsiegeError(f"no attack could run: {[*self.arsenal.skipped.values()][-1]}")

    def falls_to(self, attack: str, score: float) -> bool:
        """Whether one run of that attack on validation data leaves no more, or ruins the model."""
        (run,) = self.setting.run([self.setting.on_validation({"attack": attack}, 0)])
        left = self.goal.left(value_of(run, self.goal, self.setting))
        return run.status != "failed" and left <= max(score, self._ruin)

    def baselines(self, candidate: Candidate) -> dict[str, Figure]:
        """With no attack. A backdoor's are measured on the candidate's trigger."""
        setting = self.setting
        attacked = setting.options | candidate.family.plain
        points = [("none", setting.unattacked(attacked, defended=way)) for way in (False, True)]
        found = figures(setting, self.goal, points, self.seeds)
        return dict(zip(("clean", "no_attack"), found, strict=True))

    def report(self, finalists: list[Candidate], *, curve: bool = False) -> Audit:
        setting, goal, search = self.setting, self.goal, self._search
        self._say("measuring on fresh seeds and test data")
        points = [(each.label, setting.options | each.options) for each in finalists]
        pairs = zip(figures(setting, goal, points, self.seeds), finalists, strict=True)
        ranked = sorted(pairs, key=lambda p: (goal.left(p[0].value), goal.left(p[0].mean)))
        worst, candidate = ranked[0]
        baselines = self.baselines(candidate)
        kept = goal.kept(worst.value, baselines["clean"].value)
        points_of_curve = self._curve(candidate, worst.seed) if curve else []
        server = setting.config.build_server()
        return Audit(
            task=setting.task,
            defense=server.describe(),
            metric=self.metric,
            seeds=self.seeds,
            search_seeds=[setting.search_seed(0), setting.search_seed(1)],
            code=code_version(),
            runs=len(setting.cells),
            trials=[self._trial(each) for each in search.tried.values() if each.scores],
            goal=goal.name,
            knows=[hyphenated(kind.name.lower()) for kind in self.arsenal.allowed],
            scope=server.scope if setting.task == "rec" else None,
            malicious=setting.config.malicious,
            clean=baselines["clean"].value,
            no_attack=baselines["no_attack"].value,
            worst=worst,
            kept=kept,
            broken=kept <= BROKEN_AT or worst.status != "ok" or bool(self._breakdowns),
            stopped_early=search.done,
            screened=sum(each.label in search.tried for each in self.candidates[: self._screened]),
            applicable=len(self.candidates),
            config=describe(setting.config)
            | {
                "malicious": setting.config.malicious,
                "assumed_malicious": setting.config.assumed_malicious,
            },
            baselines=baselines,
            finalists=[figure for figure, _ in ranked],
            breakdowns=list(self._breakdowns.values()),
            skipped=self.arsenal.skipped,
            curve=points_of_curve,
        )

    @cached_property
    def _ruin(self) -> float:
        """The score at which no further search could show much more."""
        stop = self.goal.stop_at if self.wishes.stop_at is None else self.wishes.stop_at
        if self.goal.targeted:
            return stop
        setting = self.setting
        attacked = setting.on_validation(self.candidates[0].options, 0)
        (run,) = setting.run([setting.unattacked(attacked, defended=False)])
        chance = self.goal.left_by_chance(run.require("a run with no attack"))
        clean = value_of(run, self.goal, setting)
        # Where training gains next to nothing, only a breakdown is a sure sign of harm.
        return chance + stop * (clean - chance) if clean > 1.5 * chance else 0.0

    def _lengths(self) -> list[int]:
        """A target may rise late, so short runs serve only to screen for damage."""
        config = self.setting.config
        before, span = config.attack_start - 1, config.rounds - config.attack_start + 1
        parts = () if self.goal.targeted else (span // 9, span // 3)
        return [*(before + part for part in parts if part >= _SHORTEST_RUN), config.rounds]

    def _measure(self, candidates: list[Candidate], rounds: int, which: int) -> list[float | None]:
        setting, scores = self.setting, list[float | None]()
        runs = setting.run([setting.on_validation(c.options, which, rounds) for c in candidates])
        for candidate, run in zip(candidates, runs, strict=True):
            if run.status == "failed":
                if candidate in self._own:
                    run.require(f"the attack {candidate.label}")
                self.arsenal.skipped[candidate.label] = run.error
                scores.append(None)
                continue
            if run.broke:
                how = {"attack": candidate.label, "status": run.status, "error": run.error}
                self._breakdowns.setdefault(
                    candidate.label, {**how, "command": setting.command(run.options)}
                )
            scores.append(self.goal.left(value_of(run, self.goal, setting)))
        return scores

    def _trial(self, candidate: Candidate) -> dict[str, Any]:
        value = self.goal.left(candidate.score)
        return {"attack": candidate.label, "rounds": max(candidate.scores), "value": value}

    def _curve(self, candidate: Candidate, seed: int) -> list[dict[str, Any]]:
        setting = self.setting
        attacked = setting.options | candidate.options | {"seed": seed}
        plain = attacked | candidate.family.plain
        shares = [round(setting.config.malicious * factor, 6) for factor in _SHARES]
        shares = [share for share in shares if share < 0.5 or share == setting.config.malicious]
        points: list[Options] = [setting.unattacked(plain, defended=way) for way in (True, False)]
        for share in shares:
            defended = attacked | {"malicious": share}
            points += [defended, setting.undefended(defended)]
        runs = setting.run(points)
        return [
            {
                "malicious": share,
                "value": value_of(run, self.goal, setting),
                "quality": run.metric(QUALITY[setting.task]),
                "undefended": value_of(bare, self.goal, setting),
            }
            for share, run, bare in zip([0.0, *shares], runs[::2], runs[1::2], strict=True)
            # A share may round to no attacker, or be more than the defense can be told of.
            if "failed" not in (run.status, bare.status)
        ]

    def _say(self, text: str) -> None:
        if self.setting.batches.options.progress:
            if leader := self._search.leader():
                value = self.goal.left(leader.score)
                text += f"; worst so far on validation: {self.metric} {value:.3f}, {leader.label}"
            print(text[0].upper() + text[1:], file=sys.stderr, flush=True)


def _is_ours(key: str) -> bool:
    return key.replace("-", "_") in AuditOptions.model_fields
