"""`fedsiege demo`."""

import click

from fedsiege.experiments.sweeps.startup import import_without_gc


@click.command("demo")
@click.option(
    "--out", metavar="DIR", default="fedsiege-demo", show_default=True, help="For the figure."
)
@click.option("--dataset", default="synthetic", show_default=True, help="A name or a path.")
@click.option("--rounds", type=int, default=100, show_default=True, help="Rounds of each run.")
def command(out: str, dataset: str, rounds: int) -> None:
    """Compare clean, attacked and defended training, and draw the curves."""
    import_without_gc("fedsiege.experiments.demo")
    from fedsiege.cli.tables import print_table
    from fedsiege.experiments.demo import demo

    results, figure = demo(out, dataset, rounds)
    clean = next(iter(results.values()))
    shown = {name: result.metrics for name, result in results.items()}
    shown["most popular items"] = clean.baseline
    print_table(
        f"{clean.data['name']} data, {clean.data['users']:,} users, 5% attackers, {rounds} rounds",
        ["", "HR@10", "sampled HR@10"],
        ([name, metrics["hr@10"], metrics["sampled_hr@10"]] for name, metrics in shown.items()),
    )
    click.echo(f"Figure: {figure}")
