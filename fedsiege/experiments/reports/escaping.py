"""A table as CSV, Markdown or LaTeX, in which users' text stays text. The index is not written.

pandas escapes too little for this. pylatexenc writes commands that pdfLaTeX's default fonts lack,
and defusedcsv changes ids such as `+44` and misses a formula after a space.
"""

import html
import re
from collections.abc import Callable

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")  # noqa: RUF001
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+")

_MARKDOWN = str.maketrans({mark: f"\\{mark}" for mark in "\\`*_[]|$~#"})
_LATEX = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    # At the start of a row, these would belong to the \\ before them.
    | {mark: f"{{{mark}}}" for mark in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": "{}`",
        "±": r"$\pm$",
        "†": r"$\dagger$",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
        "\N{EN DASH}": "--",
        "\N{MULTIPLICATION SIGN}": r"$\times$",
    }
)
# pdfLaTeX's default fonts have ASCII, quotes and dashes, and can build most Latin letters.
_BEYOND_PDFLATEX = re.compile("(?:[^ -~À-žȘ-ț‘’“”—…]|[ÐÞðþĄąĐđĘęĦħĮįĸĿŀŉŊŋŦŧŲų])+")  # noqa: RUF001


def csv_text(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def markdown_text(text: str) -> str:
    return html.escape(_CONTROL.sub(" ", text), quote=False).translate(_MARKDOWN)


def latex_text(text: str) -> str:
    """Any text as LaTeX. Scripts that pdfLaTeX lacks print as code points, but not in XeLaTeX."""

    def by_engine(found: re.Match[str]) -> str:
        points = "".join(f"(U+{ord(letter):04X})" for letter in found[0])
        return rf"\ifdefined\Umathcode {found[0]}\else {points}\fi{{}}"

    # Hyphens in a row would merge into a dash.
    parts = re.split("(?<=-)(?=-)", _CONTROL.sub(" ", text))
    text = "{}".join(part.translate(_LATEX) for part in parts)
    return _BEYOND_PDFLATEX.sub(by_engine, text)


def to_csv(table: pd.DataFrame) -> str:
    """Numbers keep every digit. Rows end in CRLF, so write it with no newline translation."""

    def guarded(value: object) -> object:
        return csv_text(value) if isinstance(value, str) else value

    safe = table.copy()
    for position, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            values = [guarded(value) for value in table.iloc[:, position].tolist()]
            safe.isetitem(position, pd.Series(values, table.index, dtype=object))
    header = [csv_text(str(name)) for name in table.columns]
    return safe.to_csv(index=False, header=header, lineterminator="\r\n")


def to_markdown(table: pd.DataFrame, caption: str = "", *, digits: int = 3) -> str:
    return markdown_rows(_cells(table, markdown_text, digits), _numeric_columns(table), caption)


def to_latex(table: pd.DataFrame, caption: str = "", *, label: str = "", digits: int = 3) -> str:
    """A booktabs `tabular`. With a caption, a float that shrinks to fit, which needs graphicx."""
    header, *rows = map(latex_row, _cells(table, latex_text, digits))
    lines = latex_tabular([header, r"\midrule", *rows], _numeric_columns(table))
    return latex_float("table", lines, caption, label) if caption else "\n".join([*lines, ""])


def markdown_rows(escaped: list[list[str]], numeric: list[bool], caption: str) -> str:
    header, *rows = escaped
    rule = ["---:" if right else "---" for right in numeric]
    lines = [f"| {' | '.join(row)} |" for row in [header, rule, *rows]]
    return "\n".join([*lines, *(["", markdown_text(caption)] if caption else []), ""])


def latex_row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def latex_tabular(lines: list[str], numeric: list[bool]) -> list[str]:
    alignment = "".join("r" if right else "l" for right in numeric)
    opening = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule"]
    return [*opening, *lines, r"\bottomrule", r"\end{tabular}%"]


def latex_float(kind: str, lines: list[str], caption: str, label: str) -> str:
    """`kind` is table or figure, with a star to span two columns. It shrinks to fit."""
    titles = [rf"\caption{{{latex_text(caption)}}}", *([rf"\label{{{label}}}"] if label else [])]
    body = [r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%", *lines, "}"]
    is_table = kind.startswith("table")
    inside = [*titles, r"\smallskip\small", *body] if is_table else [*body, *titles]
    opening = rf"\begin{{{kind}}}[{'tp' if kind.endswith('*') else 'htbp'}]"
    return "\n".join([opening, r"\centering", *inside, rf"\end{{{kind}}}", ""])


def _numeric_columns(table: pd.DataFrame) -> list[bool]:
    return [pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes]


def _cells(table: pd.DataFrame, escape: Callable[[str], str], digits: int) -> list[list[str]]:
    """The header and the rows as escaped text."""

    def shown(value: object) -> str:
        if pd.isna(value) is True:
            return ""
        if not isinstance(value, float):
            return escape(str(value))
        # A small number keeps its leading digits rather than round to zero.
        return f"{value:.{digits}g}" if 0 < abs(value) < 10**-digits else f"{value:.{digits}f}"

    rows = [table.columns, *table.itertuples(index=False, name=None)]
    return [[shown(value) for value in row] for row in rows]
