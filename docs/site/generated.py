"""MkDocs hooks that generate the lists of commands, options and pages, and the code's colours."""

import re
from collections.abc import Iterable, Iterator
from html import escape
from pathlib import Path
from typing import Any

import click
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from pygments.formatters import HtmlFormatter

from fedsiege.cli import main
from fedsiege.cli.options import settings_options
from fedsiege.core.options import RunOptions
from fedsiege.datasets.options import ReadOptions
from fedsiege.experiments.config import CONFIGS

Row = tuple[str, str, str, str]
"""An option's name, values, default and meaning."""


def on_config(config: MkDocsConfig) -> None:
    """Expand the patterns in each section of the nav."""
    docs = Path(config.docs_dir)
    for section in config.nav[1:]:
        [listed] = section.values()
        found = (page for pattern in listed for page in sorted(docs.glob(pattern)))
        pages = dict.fromkeys(page.relative_to(docs).as_posix() for page in found)
        listed[:] = [page for page in pages if page != config.nav[0]]


def on_files(files: Files, config: MkDocsConfig) -> None:
    colours = HtmlFormatter(style="friendly", nobackground=True).get_style_defs(".highlight")
    files.append(File.generated(config, "site/pygments.css", content=colours))


def on_page_markdown(markdown: str, **_: Any) -> str:
    parts = {"commands": _commands, "options": _options}
    return re.sub(r"<!-- generated: (\w+) -->", lambda m: "\n\n".join(parts[m[1]]()), markdown)


def _options() -> Iterator[str]:
    rec, image = (_rows_of(settings) for settings in CONFIGS.values())
    shared = {row[0] for row in _rows_of(RunOptions)}
    both = [row for row in rec if row in image and row[0] in shared]
    reading = _rows_of(ReadOptions)
    sections = {
        "Both tracks": both,
        "Recommenders": [row for row in rec if row not in both + reading],
        "Reading interactions": reading,
        "Images": [row for row in image if row not in both],
    }
    for title, rows in sections.items():
        yield from (f"## {title}", _table(rows))


def _commands(command: click.Command = main, name: str = "fedsiege") -> Iterator[str]:
    context = click.Context(command)
    if isinstance(command, click.Group):
        for each in command.list_commands(context):
            yield from _commands(command.get_command(context, each), f"{name} {each}")
        return
    yield f"## {name}"
    yield f"```text\n{name} {' '.join(command.collect_usage_pieces(context))}\n```"
    yield _text(command.help or "")
    rows = _rows(command)
    for task, settings in CONFIGS.items():
        of_run = _rows_of(settings)
        if len(set(of_run) & set(rows)) > len(of_run) / 2:
            lacking = {row[0] for row in of_run} - {row[0] for row in rows}
            but = f", except {', '.join(sorted(lacking))}" if lacking else ""
            yield f"It takes the [options of a run](options.md) on the `{task}` track{but}."
            rows = [row for row in rows if row not in of_run]
    yield _table(rows)


def _rows_of(settings: Any) -> list[Row]:
    return _rows(click.command()(settings_options(settings)(lambda: None)))


def _rows(command: click.Command) -> list[Row]:
    context = click.Context(command)
    return [_row(each, context) for each in command.params if isinstance(each, click.Option)]


def _row(option: click.Option, context: click.Context) -> Row:
    meaning, _, default = (option.help or "").partition("[default: ")
    default = str(option.default) if option.show_default else default.removesuffix("]")
    metavar = "" if option.is_flag else option.make_metavar(context).strip("[]")
    # A bar stands between choices, and may be one.
    values = ", ".join(f"`{value}`" for value in re.findall(r"(.+?)(?:\||$)", metavar))
    return f"`{option.opts[0]}`", values, _text(default), _text(meaning)


def _table(rows: Iterable[Row]) -> str:
    head = ("Option", "Takes", "Default", "Meaning"), ("---",) * 4
    return "\n".join(f"| {' | '.join(row)} |" for row in (*head, *rows))


def _text(help: str) -> str:
    """Help text as one line of Markdown, with options set as code."""
    text = escape(" ".join(help.split()), quote=False).replace("|", "&#124;")
    return re.sub(r"(?<![`\w])--[a-z][a-z-]*", r"`\g<0>`", text)
