"""`fedsiege data`: the named data sets, or what one source holds."""

import json
from typing import Any

import click

from fedsiege.cli.facts import shown
from fedsiege.cli.options import json_option, settings_options
from fedsiege.datasets.options import ReadOptions
from fedsiege.image_fl.options import ImageOptions


@click.command("data")
@click.argument("source", metavar="[NAME_OR_PATH]", required=False)
@settings_options(ReadOptions)
@settings_options(ImageOptions, skip=ImageOptions.model_fields.keys() - {"image_size"})
@json_option
def command(source: str | None, as_json: bool, **options: Any) -> None:
    """Show what a data set holds, or list the named ones."""
    from fedsiege.datasets.summary import named_sets, summarise

    if source is None and options:
        raise click.UsageError("these options need a NAME_OR_PATH to apply to")
    side = ImageOptions.parse({"image_size": options.pop("image_size", None)}).image_size
    facts = named_sets() if source is None else summarise(source, ReadOptions.parse(options), side)
    if as_json:
        click.echo(json.dumps(facts))
    else:
        click.echo("\n".join(_listing(facts) if source is None else _description(facts)))


def _listing(facts: dict[str, Any]) -> list[str]:
    lines = []
    for entry in facts["datasets"]:
        state = "built in" if entry["built_in"] else "cached" if entry["cached"] else "to download"
        lines.append(f"{entry['name']:<15}{entry['kind']:<14}{state:<13}{entry['about']}")
    return [*lines, "", f"Cache: {facts['cache']} (FEDSIEGE_DATA moves it)"]


def _description(facts: dict[str, Any]) -> list[str]:
    return [f"{key.replace('_', ' '):<20}{shown(value)}" for key, value in facts.items()]
