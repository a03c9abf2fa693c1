"""What `audit` and `tune` share: a subcommand for each track."""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from fedsiege.cli.options import Decorator, json_option, settings_options
from fedsiege.cli.sweep import jobs_option, scheduler_option
from fedsiege.core.settings import Settings
from fedsiege.experiments.config import CONFIGS
from fedsiege.experiments.searches.options import CHOSEN_BY_THE_SEARCH
from fedsiege.experiments.sweeps.startup import import_without_gc

if TYPE_CHECKING:
    from fedsiege.experiments.searches.findings import Figure

_MODELS = {"rec": "a recommender", "image": "an image classifier"}


def search_command(
    name: str, help: str, own: type[Settings], extras: list[Decorator], show: Callable[[Any], None]
) -> click.Group:
    def on_track(task: str) -> click.Command:
        def command(out: str, as_json: bool, **options: Any) -> None:
            search = getattr(import_without_gc(f"fedsiege.experiments.searches.{name}"), name)
            # Whatever a plug-in prints must not end up in the JSON.
            with redirect_stdout(sys.stderr):
                findings = search(task, out=out, **options)
            if as_json:
                click.echo(json.dumps(findings.summary()))
            else:
                show(findings)

        out = click.option(
            "--out",
            metavar="DIR",
            default=f"results/{name}",
            show_default=True,
            help="The folder of results. What it holds is reused.",
        )
        of_run = settings_options(CONFIGS[task], skip=("attack", *CHOSEN_BY_THE_SEARCH))
        options = settings_options(own), *extras, out, jobs_option, scheduler_option, json_option
        for option in reversed((*options, of_run)):
            command = option(command)
        return click.command(task, help=help, short_help=f"On {_MODELS[task]}.")(command)

    return click.Group(name, [on_track(task) for task in CONFIGS], help=help)


def spread_of(figure: "Figure") -> list[object]:
    """The cells under `median`, `lowest` and `highest`."""
    shown = figure.value if figure.status == "ok" else figure.status
    return [shown, min(figure.values), max(figure.values)]


def sample_text(figure: "Figure") -> str:
    """A sentence to append, if the metrics are of a sample of the users."""
    if figure.user_sample is None:
        return ""
    return f" Each run evaluates a sample of {figure.user_sample:,} users."


def seeds_text(seeds: list[int]) -> str:
    return f"seeds {seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else f"seed {seeds[0]}"
