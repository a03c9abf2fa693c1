"""A report's tables and figures in LaTeX and Markdown, ready for a paper of one column or two."""

from itertools import accumulate

from fedsiege.experiments.reports.entries import Entry, Table
from fedsiege.experiments.reports.escaping import (
    latex_float,
    latex_row,
    latex_tabular,
    latex_text,
    markdown_rows,
    markdown_text,
)

_COLUMN_LETTERS = 62
"""About how many letters fit a column of a two-column page, if the table shrinks a little."""


def table_as_markdown(table: Table) -> str:
    def cell(entry: Entry) -> str:
        text = markdown_text(str(entry))
        return f"**{text}**" if entry.bold else text

    blank = [""] * (len(table.header) - 1)
    rows = [
        list(map(cell, row)) if len(row) > 1 else [f"*{cell(row[0])}*", *blank]
        for row in table.rows
    ]
    header = list(map(markdown_text, table.full_header))
    return markdown_rows([header, *rows], _numeric(table), table.caption)


def table_as_latex(table: Table, label: str) -> str:
    """A table that is too wide for one of two columns spans both."""
    lines = [*_upper_header(table), latex_row(list(map(latex_text, table.header))), r"\midrule"]
    for number, row in enumerate(table.rows):
        if len(row) > 1:
            lines.append(latex_row(list(map(_cell, row))))
            continue
        heading = rf"\multicolumn{{{len(table.header)}}}{{l}}{{\emph{{{latex_text(row[0].text)}}}}}"
        lines += [*([r"\midrule"] if number else []), latex_row([heading])]
    kind = "table*" if _letters(table) > _COLUMN_LETTERS else "table"
    return latex_float(kind, latex_tabular(lines, _numeric(table)), table.caption, f"tab:{label}")


def figure_as_latex(name: str, caption: str, *, wide: bool) -> str:
    r"""The paper's `\graphicspath` says where NAME.pdf is."""
    kind = "figure*" if wide else "figure"
    return latex_float(kind, [rf"\includegraphics{{{name}.pdf}}%"], caption, f"fig:{name}")


def _numeric(table: Table) -> list[bool]:
    return [place >= table.text_columns for place in range(len(table.header))]


def _cell(entry: Entry) -> str:
    text = latex_text(entry.text)
    text = rf"\textbf{{{text}}}" if entry.bold else text
    if entry.spread:
        text += rf"\,{{\scriptsize {latex_text(entry.spread.replace(' ', ''))}}}"
    if entry.note:
        text += rf" {{\scriptsize ({latex_text(entry.note)})}}"
    # The mark takes no room, so that the digits of a column stay in line.
    return text + (r"\rlap{$^\dagger$}" if entry.mark else "")


def _upper_header(table: Table) -> list[str]:
    if not table.spans:
        return []
    ends = accumulate(count for _, count in table.spans)
    rules = [
        rf"\cmidrule(lr){{{end - count + 1}-{end}}}"
        for (text, count), end in zip(table.spans, ends, strict=True)
        if text
    ]
    cells = [rf"\multicolumn{{{count}}}{{c}}{{{latex_text(text)}}}" for text, count in table.spans]
    return [latex_row(cells), "".join(rules)]


def _letters(table: Table) -> float:
    def width(entry: Entry) -> float:
        return len(entry.text) + 0.8 * (len(entry.spread) + len(entry.note))

    rows = [list(map(width, row)) for row in table.rows if len(row) > 1]
    columns = zip(map(len, table.header), *rows, strict=True)
    widths = [2.5 + max(column) for column in columns]
    headings = [len(row[0].text) for row in table.rows if len(row) == 1]
    return max([sum(widths), sum(len(text) + 2.5 for text, _ in table.spans), *headings])
