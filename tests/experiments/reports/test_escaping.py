"""Users' text stays text, read back by an independent parser of each format."""

import csv
import io
import random
import re
import shutil
import subprocess
from html import unescape

import matplotlib
import pandas as pd
import pytest
from markdown_it import MarkdownIt

from fedsiege.experiments.reports import style
from fedsiege.experiments.reports.escaping import latex_text, to_csv, to_markdown
from tests.experiments.reports.invented import NAMES


def read_csv(table):
    return list(csv.reader(io.StringIO(to_csv(table), newline="")))


@pytest.mark.parametrize(
    "text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\r=1", "-1e3*A1"]
)
@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_csv_defuses_formulas(text, dtype):
    table = pd.DataFrame({text: pd.Series([text], dtype=dtype)})
    assert read_csv(table) == [[f"'{text}"]] * 2
    assert table.iloc[0, 0] == text


def test_csv_keeps_ids_and_numbers():
    ids = ["-5", "007", "+44", "-1.5e3", "a=b", 'x,"y"', "a\rb", "<b>a_b&c</b>"]
    table = pd.DataFrame({"id": ids, "value": -1 / 3, "mixed": [2**60 + 1, *ids[1:]]})
    found, values, mixed = zip(*read_csv(table)[1:], strict=True)
    assert list(found) == ids
    assert set(map(float, values)) == {-1 / 3}
    assert mixed[0] == str(2**60 + 1)


def test_markdown_renders_every_name_as_it_was_written():
    rng = random.Random(0)
    noise = ["".join(rng.choices("ab\\`*_[]()<>|&;$~#!", k=8)) for _ in range(300)]
    names = [*NAMES, "![a](b)", "&amp;", "~~a~~", *noise]
    parser = MarkdownIt().enable(["table", "strikethrough"])
    cells = re.findall("<td>(.*)</td>", parser.render(to_markdown(pd.DataFrame({"name": names}))))
    assert not any("<" in cell for cell in cells)
    assert list(map(unescape, cells)) == names


def test_markdown_keeps_a_row_on_one_line_and_small_numbers_visible():
    table = pd.DataFrame({"a": ["x\ny", None], "b": [0.12345, 0.00002]})
    assert to_markdown(table).splitlines()[2:] == ["| x y | 0.123 |", "|  | 2e-05 |"]


def test_latex_runs_no_command_and_makes_no_dash():
    assert latex_text(r"\input{x}") == r"\textbackslash{}input\{x\}"
    assert latex_text("a---b") == "a-{}-{}-b"


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_pdflatex_prints_the_letters_that_it_has_and_fails_on_none(tmp_path):
    name = "Łukasz’s “Erdős—Dvořák” rule"  # noqa: RUF001
    assert latex_text(name) == name and "(U+0105)" in latex_text("ą")
    letters = [*map(chr, [*range(0x500), *range(0x2000, 0x2200)])]
    body = "\n\n".join(map(latex_text, letters))
    source = rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "all.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-draftmode", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120)
    assert done.returncode == 0, done.stdout[-1500:]


def test_figures_show_names_as_they_are_and_change_no_setting(tmp_path):
    before = dict(matplotlib.rcParams.find_all("pdf|text|font|figure"))
    names = [r"$\nosuchcommand$", "_hidden", "$x$"]
    figure, (left, right) = style.new_figure(1, 2, width=2, height=2)
    for index, name in enumerate(names * 2):
        left.plot([1, 100], [1, 2], label=name, **style.series(index))
    left.set(xscale="log", title=names[0])
    right.bar(names, [1, 2, 3])
    style.legend(figure)
    png, pdf = style.save_figure(figure, tmp_path / "a.b")

    assert [text.get_text() for text in figure.legends[0].get_texts()] == names
    assert not any(label.get_parse_math() for label in right.get_xticklabels())
    assert all(label.get_parse_math() for label in left.get_xticklabels())
    assert png.name == "a.b.png" and png.read_bytes().startswith(b"\x89PNG")
    assert b"/Type3" not in pdf.read_bytes() and b"/FontFile2" in pdf.read_bytes()
    assert dict(matplotlib.rcParams.find_all("pdf|text|font|figure")) == before
