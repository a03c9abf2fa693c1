"""`fedsiege report`: a sweep's tables and figures."""

import warnings

import click

from fedsiege.experiments.sweeps.startup import import_without_gc


@click.command("report")
@click.argument("folder", metavar="DIR")
@click.option(
    "--metric",
    multiple=True,
    metavar="NAME",
    help="Draw figures of this metric, such as ndcg@10. May be repeated.",
)
@click.option("--all-figures", is_flag=True, help="Draw every figure, however large the grid.")
@click.option("--out", metavar="FOLDER", help="Where to write.  [default: DIR/report]")
def command(folder: str, metric: tuple[str, ...], all_figures: bool, out: str | None) -> None:
    """Turn the sweeps and audits in DIR into one HTML page, with tables and figures for a paper."""
    import_without_gc("fedsiege.experiments.reports.page")
    from fedsiege.experiments.reports.page import EditedFileWarning, report

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", EditedFileWarning)
        page = report(folder, out=out, metric=metric, all_figures=all_figures)
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        click.echo(f"Note: {message}", err=True)
    click.echo(f"Report: {page}")
