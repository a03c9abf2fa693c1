import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import fedsiege
from fedsiege.core.errors import InputError
from fedsiege.experiments.sweeps.batches import open_batches
from fedsiege.experiments.sweeps.frame import results
from fedsiege.experiments.sweeps.options import SweepOptions
from fedsiege.experiments.sweeps.run import sweep
from fedsiege.experiments.sweeps.store import read_sweeps
from tests.experiments.sweeps.support import (
    DIGITS,
    TINY,
    counts,
    invoke,
    moments,
    played,
    stored,
    untimed,
    wait_for,
    watched,
)

pytestmark = pytest.mark.usefixtures("here")


def test_a_folder_of_format_1_opens():
    """Never regenerate this folder: it stands for the results that users already have."""
    folder = Path(__file__).with_name("format_1")
    statuses = ["ok", "diverged", "ok", "ok", "failed", "failed"]
    (found,) = read_sweeps(folder)
    assert (found.name, found.axes) == ("grid", ["attack", "defense"])
    assert [pair["attack"] for pair in found.skipped] == ["backdoor"] * 3
    assert [cell.status for cell in found.cells] == statuses
    clean, diverged, _, attacked, failed, _ = found.cells
    assert diverged.clean == clean.id
    assert diverged.result.metrics["hr@10"] == 0
    assert attacked.result.metrics["hr@10"] == pytest.approx(0.35)
    assert list(attacked.result.history["round"]) == [1, 2]
    assert attacked.result.clients["malicious"].sum() == 1
    assert failed.error == "ZeroDivisionError: division by zero"
    assert list(results(folder)["status"]) == statuses


@pytest.mark.parametrize(
    "options", [TINY | {"attack": "spattack-l-s"}, DIGITS | {"attack": "alie"}]
)
def test_a_stored_cell_is_what_a_single_run_gives(options):
    options = options | {"defense": "multikrum", "seed": 3}
    frame = sweep(options, "out", jobs=0, progress=False)
    alone = fedsiege.run(**options)
    result = read_sweeps("out")[0].cells[1].result
    assert untimed(result) == untimed(alone)
    assert (result.config, result.data, result.baseline) == (
        alone.config,
        alone.data,
        alone.baseline,
    )
    assert frame.loc[1, list(alone.metrics)].to_dict() == alone.metrics


def test_the_frame_has_a_row_per_cell_and_a_column_per_parameter():
    grid = TINY | {"defense": ["norm:limit=1e16", "norm", "median"], "seed": [0, 1]}
    frame = sweep(grid, "out", jobs=0, progress=False)
    assert list(frame.columns[:3]) == ["defense", "seed", "status"]
    assert frame["defense.limit"].fillna(0).tolist() == [1e16, 1e16, 1, 1, 0, 0]
    assert frame["rounds_run"].tolist() == [3] * 6
    assert frame.equals(sweep(grid, "out"))
    assert frame.equals(results("out").drop(columns="sweep"))


def test_a_failed_cell_is_recorded_and_tried_again(here):
    watched(here)
    (here / "raise-0.2-3").touch()
    done = invoke("grid.toml", "--out", "out", "--jobs", 0, "--json", "--checkpoint-every", 0)
    assert (done.exit_code, json.loads(done.stdout)) == (1, {"ran": 2, "reused": 0, "failed": 1})
    assert 'probes.py", line' in done.stderr
    failed = read_sweeps("out")[0].cells[1]
    assert (failed.status, failed.error) == ("failed", "ZeroDivisionError: as ordered")
    with pytest.warns(UserWarning, match="1 of the cells failed"):
        assert list(sweep("grid.toml", "out", jobs=0)["status"]) == ["ok", "failed", "ok"]
    (here / "raise-0.2-3").unlink()
    done = invoke("grid.toml", "--out", "out", "--jobs", 0, "--json")
    assert (done.exit_code, json.loads(done.stdout)) == (0, {"ran": 1, "reused": 2, "failed": 0})


def test_a_diverged_cell_is_a_result():
    grid = TINY | {"attack": "non-finite", "baselines": False}
    assert (counts(grid), counts(grid)) == ((1, 0, 0), (0, 1, 0))
    assert read_sweeps("out")[0].cells[0].status == "diverged"


def test_stored_files_are_strict_json_whatever_a_plug_in_notes():
    class Noting(fedsiege.Defense):
        def aggregate(self, updates, context):
            notes = {"nan": float("nan"), "single": np.float32(0.5), "count": np.int64(2)}
            return fedsiege.Aggregate(updates.means(), notes=notes)

    assert counts(TINY | {"defense": Noting}) == (1, 0, 0)
    (path,) = Path("out/cells").iterdir()
    record = json.loads(path.read_text(), parse_constant=pytest.fail)["records"][0]
    assert (record["nan"], record["single"], record["count"]) == (None, 0.5, 2)


def without_records(text):
    """As format 1, which has no checksum."""
    return json.dumps(json.loads(text) | {"format": 1, "records": []})


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-40],
        lambda text: text.replace('"hr@10":0.', '"hr@10":0.0', 1),
        without_records,
        lambda _: "",
        lambda _: "[]",
        lambda _: "{}",
    ],
)
def test_a_damaged_cell_runs_again(damage):
    grid = TINY | {"seed": [0, 1]}
    counts(grid)
    before = stored("out")
    path = min(Path("out/cells").iterdir())
    path.write_text(damage(path.read_text()))
    assert sorted(cell.status for cell in read_sweeps("out")[0].cells) == ["missing", "ok"]
    assert counts(grid) == (1, 1, 0)
    assert stored("out") == before


def test_a_later_format_is_neither_misread_nor_overwritten():
    counts(TINY)
    (path,) = Path("out/cells").iterdir()
    path.write_text('{"format": 3}')
    for reader in (lambda: counts(TINY), lambda: read_sweeps("out")):
        with pytest.raises(InputError, match="upgrade fedsiege"):
            reader()
    assert path.read_text() == '{"format": 3}'


def test_a_folder_without_a_readable_sweep_says_so():
    with pytest.raises(InputError, match="holds no sweep"):
        read_sweeps("out")
    counts(TINY)
    next(Path("out/sweeps").iterdir()).write_text("{")
    with pytest.raises(InputError, match="is damaged"):
        read_sweeps("out")
    assert counts(TINY) == (0, 1, 0)
    assert read_sweeps("out")[0].cells[0].done


@pytest.mark.filterwarnings("ignore:no checkpoint")
@pytest.mark.parametrize("lasting", [False, True], ids=["one write", "a full disk"])
@pytest.mark.parametrize("write", [4, 5])
def test_a_failed_write_loses_nothing(monkeypatch, write, lasting):
    """The writes are the sweep's own, then a checkpoint and a result for each cell."""
    grid = TINY | {"seed": [0, 1, 2]}
    counts(grid, "unbroken")
    calls = []

    def fsync(_):
        calls.append(None)
        if len(calls) == write or (lasting and len(calls) > write):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        ran, _, failed = counts(grid)
    assert failed == (2 if lasting else write - 4)
    assert len(stored("out")) == ran
    assert not list(Path("out").rglob("*.partial"))
    if failed == 1:
        assert "No space left on device" in read_sweeps("out")[0].cells[1].error
    assert counts(grid) == (failed, ran, 0)
    assert stored("out") == stored("unbroken")


def test_two_sweeps_at_once_share_a_folder_and_their_cells(here):
    first, second = watched(here, (0.1, 0.2)), watched(here, (0.1, 0.3))
    (hold := here / "wait-0.1-2").touch()
    with ThreadPoolExecutor(2) as threads:
        try:
            one = threads.submit(counts, first)
            wait_for(lambda: len(played(here)) == 2)
            two = threads.submit(counts, second)
            # The second passes over the cell that the first is at work on.
            wait_for(lambda: len(played(here)) == 6 or two.done())
        finally:
            hold.unlink()
    assert (one.result(), two.result()) == ((2, 0, 0), (1, 1, 0))
    assert sorted(moments(here)) == [f"0.{b}-{r}" for b in (1, 2, 3) for r in (1, 2, 3, 4)]
    assert [[cell.done for cell in found.cells] for found in read_sweeps("out")] == [[True] * 3]


def test_a_hidden_file_is_not_a_sweep():
    counts(TINY)
    Path("out/sweeps/._x.json").write_bytes(b"\0\5\26\7")
    assert len(results("out")) == 1


def test_a_name_may_begin_with_a_tilde(here):
    (here / "~log.csv").write_text("user,item\n" + "".join(f"{n % 9},{n}\n" for n in range(200)))
    (here / "~grid.toml").write_text('dataset = "~log.csv"\nrounds = 1')
    fedsiege.sweep("~grid.toml", "~out", jobs=0, progress=False)
    assert fedsiege.results("~out")["status"].tolist() == ["ok"] and (here / "~out").is_dir()


@pytest.mark.parametrize(
    ("out", "cause"), [("", "is empty"), ("probes.py/out", "is a file"), ("a/b", "no permission")]
)
def test_a_search_refuses_a_folder_before_it_trains(here, monkeypatch, out, cause):
    monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(InputError, match=cause), open_batches(out, SweepOptions()):
        pass
