"""Regenerate the manual's results from committed files: `python -m benchmarks.pages [PAGE ...]`.

Between the lines `<!-- table: NAME -->` and `<!-- /table -->`, a page shows the table
docs/results/data/NAME.csv, or the one that `COMPUTED[NAME]` returns. The leaderboard's page is
written whole from the JSON file beside it.
"""

import csv
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from fedsiege.experiments.searches import leaderboard_page
from fedsiege.experiments.searches.boards import BOARDS, Board, Results, read_results

ROOT = Path(__file__).resolve().parents[1]
DATA, LEADERBOARD = Path("docs/results/data"), Path("docs/results/leaderboard.json")
Rows = Iterable[Sequence[object]]
"""A table's header, and then its rows."""
COMPUTED: dict[str, Callable[[], Rows]] = {
    "leaderboard-top": lambda: leaderboard_page.top(*_leaderboard(ROOT / LEADERBOARD))
}

_MARKER = re.compile(r"^<!-- /?table\b.*-->$", re.MULTILINE)
# Only a table may stand in a block, so that a lost marker cannot cost the prose after it.
_BLOCK = re.compile(r"^<!-- table: (\S+) -->\n(?:\|.*\n|\n)*<!-- /table -->$", re.MULTILINE)


def write_table(name: str, rows: Rows, root: Path = ROOT) -> None:
    """Store a study's table, rounded as the page should show it."""
    with (root / DATA / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def read_table(name: str, root: Path = ROOT) -> list[list[str]]:
    path = root / DATA / f"{name}.csv"
    if not path.exists():
        raise click.ClickException(f"the table {name} has no file {path}")
    with path.open(encoding="utf-8", newline="") as file:
        return [row for row in csv.reader(file) if row]


def _markdown(name: str, rows: Rows) -> str:
    cells = [[" ".join(str(cell).split()) for cell in row] for row in rows]
    if len({len(row) for row in cells}) != 1:
        raise click.ClickException(f"the table {name} needs a header, and rows as long as it")
    return leaderboard_page.markdown_table(cells[0], cells[1:])


def _leaderboard(results: Path) -> tuple[dict[str, Board], list[str], Results]:
    # Listing the defenses loads torch, which no other page needs.
    from fedsiege.experiments.searches.leaderboard import contenders

    return BOARDS, list(contenders().values()), read_results(results)


def pages(root: Path = ROOT) -> list[Path]:
    return [root / "README.md", *sorted(root.glob("docs/**/*.md"))]


def regenerated(page: Path, root: Path = ROOT) -> str:
    """The text that a page should have."""
    if page.name == "leaderboard.md" and page.with_suffix(".json").exists():
        return leaderboard_page.page(*_leaderboard(page.with_suffix(".json")))

    def filled(block: re.Match[str]) -> str:
        name = block[1]
        rows = COMPUTED[name]() if name in COMPUTED else read_table(name, root)
        return f"<!-- table: {name} -->\n\n{_markdown(name, rows)}\n\n<!-- /table -->"

    text, blocks = _BLOCK.subn(filled, page.read_text("utf-8"))
    if len(_MARKER.findall(text)) != 2 * blocks:
        raise click.ClickException(f"{page} has a block that is unclosed or holds other text")
    return text


def unused_tables(root: Path = ROOT) -> set[str]:
    shown = {name for page in pages(root) for name in _BLOCK.findall(page.read_text("utf-8"))}
    return {path.stem for path in (root / DATA).glob("*.csv")} - shown


@click.command(help=__doc__)
@click.argument("chosen", nargs=-1, metavar="[PAGE]...", type=click.Path(True, path_type=Path))
def main(chosen: tuple[Path, ...]) -> None:
    for page in chosen or pages():
        if (text := regenerated(page)) != page.read_text("utf-8"):
            page.write_text(text, "utf-8", newline="\n")
            click.echo(f"Rewrote {page}")


if __name__ == "__main__":
    main()
