"""What `rec` and `image` share: their options, and the table that ends a run."""

import json
import re
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from fedsiege.cli.facts import data_lines, shown
from fedsiege.cli.options import json_option, settings_options
from fedsiege.experiments.config import CONFIGS
from fedsiege.experiments.result import Result
from fedsiege.experiments.run import run
from fedsiege.experiments.sweeps.startup import import_without_gc

_BASELINES = {"rec": "most popular", "image": "majority class"}
_CLASS_METRIC = re.compile(r"class_(.*)_accuracy", re.DOTALL)
_CLASSES_SHOWN = 10


def training_command(task: str, help: str) -> click.Command:
    @click.command(task, help=help)
    @settings_options(CONFIGS[task])
    @click.option("--out", metavar="DIR", help="Save the config, metrics, a curve and the model.")
    @json_option
    def command(out: str | None, as_json: bool, **options: Any) -> None:
        import_without_gc("fedsiege.experiments.simulation")
        # Whatever a plug-in prints must not end up in the JSON.
        with redirect_stdout(sys.stderr):
            result = run(task, out=out, progress=True, **options)
        if as_json:
            click.echo(json.dumps(result.summary()))
        else:
            _show(result)

    return command


def _show(result: Result) -> None:
    from fedsiege.cli.tables import print_table
    from fedsiege.experiments.reports.metrics import attack_label

    config, baseline, rounds = result.config, result.baseline, len(result.records)
    click.echo("\n".join(data_lines(result.data)))
    headers = ["metric", "model", _BASELINES[config["task"]]][: 3 if baseline else 2]
    overall = {k: v for k, v in result.metrics.items() if not _CLASS_METRIC.fullmatch(k)}
    rows = [[name, value, baseline.get(name)] for name, value in overall.items()]
    if "user_sample" in result.data:
        headers.insert(2, "standard error")
        rows = [
            [name, value, overall.get(f"{name}_se"), popular]
            for name, value, popular in rows
            if not str(name).endswith("_se")
        ]
    title = f"attack: {attack_label(config)}, defense: {config['defense']}"
    print_table(title, headers, (row[: len(headers)] for row in rows), digits=4)
    if len(overall) < len(result.metrics):
        click.echo(_class_line(result.metrics))
    last = result.records[-1]
    notes = {key: last[key] for key in last.keys() - {"round", "seconds", *result.metrics}}
    parts = (
        f"{key}: {f'{v:.4g}' if isinstance(v, float) else v}" for key, v in sorted(notes.items())
    )
    if notes:
        click.echo(f"In the last round, {', '.join(parts).replace('_', ' ')}.")
    if result.status == "diverged":
        click.secho(f"Diverged in round {rounds}: training is no longer finite.", fg="red")
    else:
        click.echo(f"{rounds} rounds, {1000 * result.seconds_per_round:.1f} ms each.")


def _class_line(metrics: dict[str, float]) -> str:
    classes = [(m[1], value) for k, value in metrics.items() if (m := _CLASS_METRIC.fullmatch(k))]
    title = "Accuracy by class"
    if len(classes) > _CLASSES_SHOWN:
        title += f", the worst {_CLASSES_SHOWN} of {len(classes)} (--json has all)"
        classes = sorted(classes, key=lambda each: each[1])[:_CLASSES_SHOWN]
    return f"{title}: " + ", ".join(f"{shown(label)} = {value:.3f}" for label, value in classes)
