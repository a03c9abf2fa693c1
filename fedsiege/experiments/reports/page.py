"""`fedsiege report`: one HTML page, with each table and figure also as files for a paper."""

import warnings
from base64 import b64encode
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from fedsiege import __version__
from fedsiege.core.errors import InputError, unknown_name
from fedsiege.core.paths import user_path
from fedsiege.core.settings import hyphenated
from fedsiege.experiments.reports.audits import audit_sections
from fedsiege.experiments.reports.charts import Chart, HeatMap
from fedsiege.experiments.reports.contents import Chapter, Item, Section, chapter
from fedsiege.experiments.reports.entries import Table
from fedsiege.experiments.reports.escaping import to_csv
from fedsiege.experiments.reports.metrics import METRICS, Metric, metrics_among
from fedsiege.experiments.reports.output import Stems, require_room, write_report
from fedsiege.experiments.reports.typesetting import table_as_latex, table_as_markdown
from fedsiege.experiments.sweeps.cells import Sweep
from fedsiege.experiments.sweeps.store import read_sweeps

PANEL_LIMIT = 250
"""Drawing takes nearly all of a report's time, so a large grid gets only its first figures."""
_PARALLEL_FROM = 50
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}"""
_TABLE_FORMATS = {".csv": "CSV", ".md": "Markdown", ".tex": "LaTeX"}
_FIGURE_FORMATS = {
    ".png": "PNG",
    ".pdf": "PDF",
    ".tex": "LaTeX",
    "-column.pdf": "column PDF",
    "-column.tex": "column LaTeX",
}


class EditedFileWarning(UserWarning):
    """An edited file of the last report was kept, though its results have changed."""


def report(
    folder: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    metric: str | Sequence[str] = (),
    all_figures: bool = False,
) -> Path:
    """Report on the sweeps and audits in `folder`, and return the page's path.

    The files go to `out`, by default `folder/report`. `metric` names the one or several metrics
    that get figures and worst cases. `all_figures` lifts the limit on figures for a large grid.
    """
    if out == "":
        raise InputError("--out is empty; name a folder")
    folder = user_path(folder)
    target = folder / "report" if out is None else user_path(out)
    only_audits = any(folder.glob("audit-*.json")) and not any(folder.glob("sweeps/[!.]*.json"))
    sweeps = [] if only_audits else read_sweeps(folder)
    chosen = _chosen_metrics([metric] if isinstance(metric, str) else metric, sweeps)
    chapters = [chapter(sweep, chosen) for sweep in sweeps]
    audits = audit_sections(folder, chapters)
    items = list(_named_items(chapters, audits))
    tables = {f"tables/{stem}": item for stem, item in items if isinstance(item, Table)}
    wanted = {f"figures/{stem}": item for stem, item in items if not isinstance(item, Table)}
    figures = wanted if all_figures else _within_limit(wanted)

    files = {name: text.encode() for name, text in _table_files(tables)}
    names = [stem + ending for stem in figures for ending in _FIGURE_FORMATS]
    require_room(target, ["index.html", *files, *names])
    files |= _draw(figures)
    stems: dict[str, Item] = {**tables, **figures}
    left_out = len(wanted) - len(figures)
    files["index.html"] = _page(chapters, audits, stems, files, left_out).encode()
    moved = write_report(target, files)
    for name, new in moved.items():
        message = f"kept your edits to {target / name}; the new version is {Path(new).name}"
        warnings.warn(message, EditedFileWarning, stacklevel=2)
    return target / moved.get("index.html", "index.html")


def _chosen_metrics(keys: Sequence[str], sweeps: list[Sweep]) -> list[Metric]:
    results = [cell.result for sweep in sweeps for cell in sweep.cells if cell.result]
    known = {m.key: m for m in metrics_among(key for result in results for key in result.metrics)}
    for key in keys:
        if key not in METRICS | known:
            raise unknown_name("metric", key, METRICS | known)
        if key not in known:
            raise InputError(f"no run in this folder measured {key}")
    return [known[key] for key in dict.fromkeys(keys)]


def _named_items(chapters: list[Chapter], audits: list[Section]) -> Iterator[tuple[str, Item]]:
    tables, figures = Stems(), Stems()

    def named(*place: str, item: Item) -> tuple[str, Item]:
        return (tables if isinstance(item, Table) else figures).take(*place, item.name), item

    for item in (item for section in audits for item in section.items):
        yield named("audit", item=item)
    for part in chapters:
        for section in part.sections:
            place = section.title if section.setting else ""
            for item in section.items:
                yield named(part.sweep.name, place, item=item)


def _within_limit(figures: dict[str, Chart | HeatMap]) -> dict[str, Chart | HeatMap]:
    """Trends and heat maps come before the curves and tail figures, which have the most panels."""

    def is_detail(stem: str) -> bool:
        chart = figures[stem]
        return isinstance(chart, Chart) and chart.name.startswith(("curves", "tail"))

    kept: dict[str, Chart | HeatMap] = {}
    spent = 0
    for stem in sorted(figures, key=is_detail):
        if (spent := spent + figures[stem].cost) > PANEL_LIMIT and kept:
            break
        kept[stem] = figures[stem]
    return kept


def _table_files(tables: dict[str, Table]) -> Iterator[tuple[str, str]]:
    for stem, table in tables.items():
        yield f"{stem}.csv", to_csv(pd.DataFrame(table.numbers))
        yield f"{stem}.md", table_as_markdown(table)
        yield f"{stem}.tex", table_as_latex(table, Path(stem).name)
    inputs = [rf"\input{{{stem}.tex}}\clearpage" for stem in tables]
    yield "tables.tex", "\n".join([_PREAMBLE, *inputs, r"\end{document}", ""])


def _draw(figures: dict[str, Chart | HeatMap]) -> dict[str, bytes]:
    from loky import ProcessPoolExecutor, cpu_count

    from fedsiege.experiments.reports.drawing import figure_files

    workers = min(cpu_count(), sum(chart.cost for chart in figures.values()) // _PARALLEL_FROM + 1)
    if workers == 1:
        drawn = list(map(figure_files, figures.values(), figures))
    else:
        with ProcessPoolExecutor(workers) as pool:
            drawn = list(pool.map(figure_files, figures.values(), figures))
    return {name: content for files in drawn for name, content in files.items()}


def _page(
    chapters: list[Chapter],
    audits: list[Section],
    items: dict[str, Item],
    files: dict[str, bytes],
    left_out: int,
) -> str:
    loader = PackageLoader(__package__, ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    environment.trim_blocks = environment.lstrip_blocks = True
    environment.filters["hyphenated"] = hyphenated
    environment.tests |= {
        "table": lambda item: isinstance(item, Table),
        "heat_map": lambda item: isinstance(item, HeatMap),
    }
    stems = {id(item): stem for stem, item in items.items()}
    return environment.get_template("page.html.jinja").render(
        chapters=chapters,
        audits=audits,
        stem_of=lambda item: stems.get(id(item)),
        embedded=lambda stem: b64encode(files[f"{stem}.png"]).decode(),
        table_formats=_TABLE_FORMATS,
        figure_formats=_FIGURE_FORMATS,
        left_out=left_out,
        version=__version__,
    )
