import sys
from functools import partial
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from torch import nn

from benchmarks import __main__ as command
from benchmarks.harness import OfLimit, Row, settled
from benchmarks.image import operations_per_image
from benchmarks.pages import DATA, read_table, write_table


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command on a section that yields these rows, with `tmp_path` as the project."""
    (tmp_path / DATA).mkdir(parents=True)
    monkeypatch.setattr(command, "write_table", partial(write_table, root=tmp_path))

    def with_rows(rows, *flags):
        monkeypatch.setitem(sys.modules, "benchmarks.gpu", SimpleNamespace(measure=lambda: rows))
        return CliRunner().invoke(command.main, ["gpu", *flags])

    return with_rows


def test_saving_replaces_only_the_tables_that_were_measured(run, tmp_path):
    run([Row("ours", {"Case": "old", "ms": 1}), Row("peers", {"Case": "old", "ms": 2})], "--save")
    run([Row("ours", {"Case": "a, b", "ms": None}), Row("ours", {"Case": "c", "GB": 3})], "--save")
    run([Row("peers", {"Case": "not saved"})])
    assert read_table("ours", tmp_path) == [["Case", "ms", "GB"], ["a, b", "", ""], ["c", "", "3"]]
    assert read_table("peers", tmp_path) == [["Case", "ms"], ["old", "2"]]


def test_a_case_that_beats_its_limit_fails_even_if_it_rounds_to_one(run):
    fair = Row("rules", {"Rule": "median", "small": OfLimit(1.01, 1)})
    assert run([fair]).exit_code == 0
    done = run([fair, Row("rules", {"Rule": "krum", "small": OfLimit(0.99, 1)})])
    assert done.exit_code == 1
    assert done.output.endswith(": rules, krum, small\n")


def test_steady_times_end_early_and_unsteady_ones_use_the_budget():
    steady, unsteady = iter([1] * 100), iter([1, 2] * 50)
    assert settled(steady.__next__, 30) == 1
    assert settled(unsteady.__next__, 30) == 1.5
    assert (len(list(steady)), len(list(unsteady))) == (93, 80)


def test_the_limit_counts_no_gradient_for_pixels_or_pooled_away_outputs():
    module = nn.Sequential(nn.Conv2d(1, 2, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 5))
    convolution, dense = 2 * (2 * 4 * 4) * 9, 2 * 8 * 5
    assert operations_per_image(module, (1, 6, 6)) == 1.25 * convolution + 3 * dense
