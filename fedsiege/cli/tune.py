"""`fedsiege tune`."""

import shlex
from typing import TYPE_CHECKING

import click

from fedsiege.cli.searching import sample_text, search_command, seeds_text, spread_of
from fedsiege.core.settings import hyphenated
from fedsiege.experiments.searches.options import TuneOptions

if TYPE_CHECKING:
    from fedsiege.experiments.searches.findings import Tuning


def _show(tuning: "Tuning") -> None:
    from fedsiege.cli.tables import print_table

    click.echo(
        f"Tried {len(tuning.trials)} settings of {', '.join(tuning.varied)} "
        f"on validation data and {seeds_text(tuning.search_seeds)}."
    )
    rows = (
        [figure.attack, figure.metric, name, *spread_of(figure)]
        for pair in zip(tuning.before, tuning.after, strict=True)
        for name, figure in zip(("as given", "tuned"), pair, strict=True)
    )
    headers = ["attack", "metric", "setting", "median", "lowest", "highest"]
    title = f"Test data, {seeds_text(tuning.seeds)}.{sample_text(tuning.before[0])}"
    print_table(title, headers, rows, digits=4)
    words = (word for key, v in tuning.best.items() for word in (f"--{hyphenated(key)}", str(v)))
    click.secho(f"Best on validation: {shlex.join(words)}", bold=True)
    if (last := tuning.after[-1]).command:
        click.echo(f"This gives the last line:\n\n  {last.command}\n")
    click.echo(f"Every trial: {tuning.files[0]}")


command = search_command(
    "tune",
    """Choose a defense's parameters or the training rates.

    It searches on validation data for the best mean over no attack and each --attack, and reports
    on fresh seeds and test data. Run it again to resume.
    """,
    TuneOptions,
    [
        click.option(
            "--attack", multiple=True, metavar="ATTACK", help="Also judge under this. Repeatable."
        ),
        click.option(
            "--vary",
            multiple=True,
            metavar="WHAT",
            help="defense, rates, or a parameter or option as NAME, NAME=LOW..HIGH or NAME=A,B,C. "
            "Repeatable.  [default: defense, or rates if it has no parameters]",
        ),
    ],
    _show,
)
