"""`fedsiege reproduce leaderboard`."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from fedsiege.core.paths import user_path
from fedsiege.experiments.searches.boards import BOARDS, QUICK_BOARDS
from fedsiege.experiments.sweeps.options import SweepOptions
from fedsiege.experiments.sweeps.startup import import_without_gc

_OPTIONS: dict[str, dict[str, Any]] = {
    "setting": {"multiple": True, "metavar": "|".join(BOARDS), "help": "only this. Repeatable."},
    "defense": {"multiple": True, "metavar": "NAME", "help": "only this. Repeatable."},
    "trials": {
        "type": click.IntRange(1, 10_000),
        "metavar": "N",
        "help": "the budget of an audit.",
    },
    "results": {
        "metavar": "FILE.json",
        "help": "the file to merge into, with its page beside it.  [default: in the folder]",
    },
    "only_missing": {"is_flag": True, "help": "keep entries from other code or another budget."},
    "page_only": {"is_flag": True, "help": "write the page from the file, and run nothing."},
}
OWN = tuple(_OPTIONS)
_QUICK_DEFENSES, _QUICK_TRIALS = ("mean", "multikrum"), 3


def leaderboard_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for name, traits in reversed(_OPTIONS.items()):
        described: dict[str, Any] = traits | {"help": f"For the leaderboard: {traits['help']}"}
        command = click.option(f"--{name.replace('_', '-')}", **described)(command)
    return command


def reproduce_leaderboard(
    out: str,
    seeds: int,
    *,
    setting: tuple[str, ...],
    defense: tuple[str, ...],
    trials: int | None,
    results: str | None,
    only_missing: bool,
    page_only: bool,
    as_json: bool,
    **running: Any,
) -> None:
    options = SweepOptions(progress=True, **running)
    path = user_path(results or Path(out, "leaderboard.json"))
    if path.suffix != ".json":
        raise click.UsageError(f"--results names a .json file, not {path.name}")
    if options.quick:
        defense, trials = defense or _QUICK_DEFENSES, trials or _QUICK_TRIALS
    module = import_without_gc("fedsiege.experiments.searches.leaderboard")
    board = module.Leaderboard(QUICK_BOARDS if options.quick else BOARDS, path, trials, seeds)
    waiting = [] if page_only else board.waiting(setting, defense, only_missing=only_missing)
    if options.dry_run:
        lines = [f"{name}  {rule}" for name, rule in waiting] + [f"{len(waiting)} entries to run."]
        click.echo(json.dumps(board.counts | {"entries": waiting}) if as_json else "\n".join(lines))
        return
    with redirect_stdout(sys.stderr):
        board.run(waiting, out, options)
    counts = ", ".join(f"{count} {word}" for word, count in board.counts.items())
    click.echo(json.dumps(board.counts) if as_json else f"Entries in {path}: {counts}.")
    click.echo(f"Page: {board.write_page()}", err=as_json)
    if board.counts["failed"]:
        sys.exit(1)
