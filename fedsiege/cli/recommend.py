"""`fedsiege recommend`."""

import json
import sys
from contextlib import redirect_stdout
from itertools import zip_longest
from typing import Any

import click

from fedsiege.cli.facts import shown
from fedsiege.cli.options import json_option, settings_options
from fedsiege.core.errors import InputError
from fedsiege.core.settings import hyphenated
from fedsiege.experiments.config import RecConfig
from fedsiege.experiments.sweeps.startup import import_without_gc


@click.command("recommend")
@click.argument("user")
@click.option(
    "--top", type=click.IntRange(1), default=10, show_default=True, help="How many items to show."
)
@click.option(
    "--saved",
    metavar="DIR",
    multiple=True,
    help="Show a run that --out saved, and train nothing. Repeat it to compare runs.",
)
@settings_options(RecConfig)
@click.option("--out", metavar="DIR", help="Save the two runs, as DIR/clean and DIR/attacked.")
@json_option
def command(
    user: str, top: int, saved: tuple[str, ...], out: str | None, as_json: bool, **options: Any
) -> None:
    """Show one user's top items with and without the attack. USER is an id in the data."""
    import_without_gc("fedsiege.experiments.saved.load")
    from fedsiege.experiments.saved.load import load
    from fedsiege.experiments.top_items import clean_and_attacked, top_items

    with redirect_stdout(sys.stderr):
        if saved:
            for name in [*(options.keys() - {"model"}), *(["out"] if out else [])]:
                raise InputError(f"--saved trains nothing, so it takes no --{hyphenated(name)}")
            results = {folder: load(folder, **options) for folder in saved}
        else:
            results = clean_and_attacked(user, options, out)
        lists = {name: top_items(result, user, top) for name, result in results.items()}
    if as_json:
        click.echo(json.dumps({"user": user, "runs": lists}))
    else:
        _show(user, top, lists)


def _show(user: str, top: int, lists: dict[str, dict[str, Any]]) -> None:
    from fedsiege.cli.tables import print_table

    def marked(item: str, run: dict[str, Any]) -> str:
        kinds = {"held out": run["held_out"], "target": run["targets"]}
        return shown(item) + "".join(f" ({kind})" for kind, ids in kinds.items() if item in ids)

    columns = [[marked(item, run) for item in run["items"]] for run in lists.values()]
    rows = ([rank, *items] for rank, items in enumerate(zip_longest(*columns), 1))
    print_table(f"The top {top} of user {shown(user)}", ["rank", *map(shown, lists)], rows)
    for name, run in lists.items():
        facts = [f"attack {run['attack']}", f"defense {run['defense']}"]
        facts += ["diverged"] * (run["status"] == "diverged")
        facts += ["this user is an attacker"] * run["malicious"]
        for key, item in {"rank": "held-out item", "target_rank": "target"}.items():
            facts += [f"best {item} at rank {run[key]:,}"] if run[key] else []
        click.echo(f"{shown(name)}: {shown(', '.join(facts))}.")
