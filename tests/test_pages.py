"""The manual's result tables are those of the committed files."""

import click
import pytest

from benchmarks import pages

BLOCK = "<!-- table: rates -->\n<!-- /table -->\n"


@pytest.mark.parametrize("page", pages.pages(), ids=lambda page: str(page.relative_to(pages.ROOT)))
def test_no_page_is_stale(page):
    assert page.read_text("utf-8") == pages.regenerated(page), "run `python -m benchmarks.pages`"


def test_every_table_is_shown():
    assert pages.unused_tables() == set()


@pytest.fixture
def readme(tmp_path):
    (tmp_path / pages.DATA).mkdir(parents=True)
    pages.write_table("rates", [["Name", "Rate"], ["a|b,\n\\1", "0.50"], ["NA", ""]], tmp_path)
    return tmp_path / "README.md"


def test_a_block_follows_its_file_and_cells_stay_text(readme):
    readme.write_text("Nothing yet.\n")
    assert pages.unused_tables(readme.parent) == {"rates"}
    readme.write_text(f"Before.\n{BLOCK}After.\n")
    assert pages.unused_tables(readme.parent) == set()
    readme.write_text(filled := pages.regenerated(readme, readme.parent))
    assert filled == (
        "Before.\n<!-- table: rates -->\n\n| Name | Rate |\n| --- | --- |\n"
        "| a\\|b, \\1 | 0.50 |\n| NA |  |\n\n<!-- /table -->\nAfter.\n"
    )
    pages.write_table("rates", [["Name"], ["c"]], readme.parent)
    assert "-->\n\n| Name |\n| --- |\n| c |\n\n<!--" in pages.regenerated(readme, readme.parent)


def test_a_table_can_come_from_a_function(readme, monkeypatch):
    monkeypatch.setitem(pages.COMPUTED, "top", lambda: [["Rank"], [1]])
    readme.write_text(BLOCK.replace("rates", "top"))
    assert "| Rank |\n| --- |\n| 1 |" in pages.regenerated(readme, readme.parent)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BLOCK.replace("rates", "gone"), "has no file"),
        (BLOCK.replace("rates", "ragged"), "rows as long"),
        (f"<!-- table: rates -->\nProse.\n{BLOCK}", "unclosed"),
    ],
)
def test_a_broken_block_is_refused(readme, text, message):
    pages.write_table("ragged", [["a", "b"], ["c"]], readme.parent)
    readme.write_text(text)
    with pytest.raises(click.ClickException, match=message):
        pages.regenerated(readme, readme.parent)
