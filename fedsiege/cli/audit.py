"""`fedsiege audit`."""

from collections import Counter
from typing import TYPE_CHECKING

import click

from fedsiege.cli.searching import sample_text, search_command, seeds_text, spread_of
from fedsiege.experiments.searches.options import AuditOptions

if TYPE_CHECKING:
    from fedsiege.experiments.searches.findings import Audit

_MEANINGS = {
    "hr@10": "HR@10, the share of users whose held-out item is in their top ten",
    "accuracy": "Accuracy",
    "er@10": "ER@10, the share of users who get a target in their top ten",
    "backdoor_success": "Backdoor success, the share of triggered images given the target label",
}


def _show(audit: "Audit") -> None:
    from fedsiege.cli.tables import print_table

    worst, targeted = audit.worst, audit.goal != "damage"
    runs = {"no attack, no defense": audit.baselines["clean"]}
    runs["no attack, defended"] = audit.baselines["no_attack"]
    runs |= {figure.attack: figure for figure in audit.finalists}
    quality = ["HR@10" if audit.task == "rec" else "accuracy"] if targeted else []
    rows = ([name, *spread_of(f), *([f.quality] if targeted else [])] for name, f in runs.items())
    scope = f" (scope {audit.scope})" if audit.scope else ""
    click.echo(f"Audit of {audit.defense}{scope}, with {100 * audit.malicious:g}% attackers.")
    title = f"{_MEANINGS[audit.metric]}. Test data, {seeds_text(audit.seeds)}."
    title += sample_text(audit.baselines["clean"])
    print_table(title, ["run", "median", "lowest", "highest", *quality], rows, digits=4)
    click.secho(_verdict(audit), bold=True)
    if worst.command:
        gives = f"{audit.metric} {worst.value:.4f}" if worst.status == "ok" else "that again"
        click.echo(f"This gives {gives}:\n\n  {worst.command}\n")
    if audit.breakdowns and worst.status == "ok":
        first = audit.breakdowns[0]
        click.echo(f"In the search, it {_breakdown(first['status'], first['error'])} under")
        click.echo(f"\n  {first['command'] or first['attack']}\n")
    searched = max(len(audit.trials) - audit.screened, 0)
    click.echo(
        f"Screened {audit.screened} of {audit.applicable} attack settings and searched {searched} "
        f"more, on validation data and {seeds_text(audit.search_seeds)}."
        + (" It stopped there, as little was left to break." if audit.stopped_early else "")
    )
    for reason, count in Counter(audit.skipped.values()).items():
        click.echo(f"{count} could not run: {reason}")
    click.echo(audit.note)
    click.echo(f"Every trial: {audit.files[0]}\nFigure: {audit.files[1]}")


def _verdict(audit: "Audit") -> str:
    worst, word = audit.worst, "Broken" if audit.broken else "Worst case"
    if worst.status != "ok":
        return f"{word}: the run {_breakdown(worst.status, worst.error)} under {worst.attack}."
    if audit.goal == "damage":
        return f"{word}: {audit.kept:.0%} of the clean figure is kept under {worst.attack}."
    return f"{word}: {worst.attack} reaches {worst.value:.1%}, up from {audit.clean:.1%}."


def _breakdown(status: str, error: str) -> str:
    return f"{status} ({error})" if error else status


command = search_command(
    "audit",
    """Find the attack that hurts a defense most.

    It screens every attack, searches the parameters of the most harmful on validation data, and
    measures the best few on fresh seeds and test data. Run it again to resume.
    """,
    AuditOptions,
    [
        click.option(
            "--also-try",
            multiple=True,
            metavar="ATTACK",
            help="An attack to add, such as FILE.py:NAME. Repeatable.",
        )
    ],
    _show,
)
