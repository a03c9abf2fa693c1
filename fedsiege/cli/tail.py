"""`fedsiege tail`."""

import json
import sys
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any

import click

from fedsiege.cli.facts import data_lines
from fedsiege.cli.options import json_option, settings_options
from fedsiege.experiments.config import RecConfig
from fedsiege.experiments.sweeps.startup import import_without_gc

if TYPE_CHECKING:
    from fedsiege.experiments.tail.findings import TailStudy

_BUCKET_COLUMNS = {
    "defense": "defense",
    "bucket": "bucket",
    "hr@10": "HR@10",
    "clean_hr@10": "clean",
    "ndcg@10": "nDCG",
    "exposure": "shown",
    "coverage": "cover",
    "attacker_share": "forged",
    "error": "error",
    "drift": "drift",
}


@click.command("tail")
@click.option(
    "--defense",
    multiple=True,
    default=["mean"],
    help="A defense. Repeat the option, or use commas, to compare several.  [default: mean]",
)
@settings_options(RecConfig, skip={"defense"})
@click.option(
    "--breakdown-point",
    type=float,
    default=0.5,
    show_default=True,
    help="The attackers' share of an item's rows at which a robust rule fails.",
)
@click.option("--out", metavar="DIR", help="Save the tables, the figures and a CSV of every item.")
@json_option
def command(defense: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Run a setting beside its clean twin, and show what happens to unpopular items."""
    import_without_gc("fedsiege.experiments.tail.study")
    from fedsiege.experiments.tail.study import tail

    with redirect_stdout(sys.stderr):
        study = tail(defense=list(defense), progress=True, **options)
    if as_json:
        click.echo(json.dumps(study.summary()))
    else:
        _show(study)
        saved = f"Saved in {options['out']}" if options["out"] else None
        click.echo(saved or "Add --out DIR for the figures and a CSV of every item.")


def _show(study: "TailStudy") -> None:
    from fedsiege.cli.tables import print_table
    from fedsiege.experiments.reports.metrics import data_label

    data = study.data
    click.echo("\n".join(data_lines(next(iter(study.results.values())).data)))
    click.echo(
        f"{data_label(data['name'], study.config)}: {data['share_below_200']:.1%} of "
        f"{data['items']:,} items have fewer than 200 training interactions. "
        "Recommending the most popular items gives an HR@10 of "
        f"{data['most_popular']['hr@10']:.3f}.\n"
    )
    for title, table in {
        "Power-law fits of item degree (a small p rejects the law)": study.fits,
        "Share of items past the breakdown point": study.breakdown,
        f"By popularity, under attack {study.config['attack']} by {data['attackers']} clients": (
            study.buckets[list(_BUCKET_COLUMNS)].rename(columns=_BUCKET_COLUMNS)
        ),
    }.items():
        print_table(title, table.columns, table.itertuples(index=False))
    for name, result in study.results.items():
        if result.status == "diverged":
            click.echo(f"{name} diverged in round {len(result.records)}.")
