"""`fedsiege reproduce leaderboard`, and its page."""

import json

import pytest
from click.testing import CliRunner

from fedsiege.cli import main
from fedsiege.experiments.config import make_config
from fedsiege.experiments.searches.arsenal import Arsenal, allowed_knowledge
from fedsiege.experiments.searches.boards import BOARDS, QUICK_BOARDS, add_entry, read_results
from fedsiege.experiments.searches.goals import GOALS
from fedsiege.experiments.searches.leaderboard import Leaderboard, _uses_the_count
from fedsiege.experiments.searches.leaderboard_page import page, top


def reproduce(folder, *words):
    words = "reproduce", "leaderboard", "--quick", "--jobs", 0, "--out", folder, "--json", *words
    return CliRunner().invoke(main, list(map(str, words)))


def test_pieces_merge_and_only_a_whole_board_is_ranked(tmp_path):
    small = "--seeds", 1, "--trials", 2
    for setting, defense in (
        ("synthetic", "multikrum"),
        ("digits", "fltrust"),
        ("digits", "tailguard"),
    ):
        done = reproduce(tmp_path, "--setting", setting, "--defense", defense, *small)
        assert json.loads(done.stdout) == {"ran": 1, "reused": 0, "failed": 0}, done.output
    again = "--setting", "digits", "--defense", "fltrust", "--dry-run"
    for words, waiting in (small, 0), ((), 1), (("--only-missing",), 0):
        assert len(json.loads(reproduce(tmp_path, *again, *words).stdout)["entries"]) == waiting

    results = read_results(tmp_path / "leaderboard.json")
    krum, trust = results["synthetic"]["multikrum"], results["digits"]["fltrust"]
    assert (krum["true_f"], krum["trusted_data"], trust["trusted_data"]) == (True, False, True)
    assert f"--scope {krum['scope']}" in krum["worst"]["command"] and krum["trials"] >= 2
    assert "does not run on the image track" in results["digits"]["tailguard"]["refused"]
    written = (tmp_path / "leaderboard.md").read_text()
    assert "Rank" not in written and "Missing: `mean`, `median`" in written

    board = {"synthetic": QUICK_BOARDS["synthetic"]}
    kept = {"a": (0.5, False), "b": (0.9, False), "c": (0.95, True)}
    entries = {name: krum | {"kept": k, "stopped_early": cut} for name, (k, cut) in kept.items()}
    lines = page(board, list(kept), {"synthetic": entries}).splitlines()
    ranks = [line.split(" | ")[:2] for line in lines if line.count("|") > 5][2:]
    assert ranks == [["| 1", "`b`"], ["| 2", "`a`"], ["| broken", "`c`"]]

    idle = trust | {"kept": 1.0, "no_attack": trust["no_attack"] | {"quality": 0.1}}
    learns = trust | {"kept": 0.8, "no_attack": trust["clean"]}
    entries = {"idle": idle, "rival": learns, "two-sided": learns | {"trusted_data": False}}
    entries = {name: entry | {"stopped_early": False} for name, entry in entries.items()}
    board = {"digits": QUICK_BOARDS["digits"]}
    assert "| unfit | `idle`" in page(board, list(entries), {"digits": entries})
    _, best = top(board, [*entries, "waiting"], {"digits": entries})
    figures = "80%", str(trust["trials"])
    assert best[1:] == ["`two-sided`", *figures, "`rival` (needs trusted data)", *figures]


@pytest.mark.parametrize("board", BOARDS.values(), ids=list(BOARDS))
def test_an_attack_found_earlier_goes_first_and_can_be_varied(board):
    arsenal = Arsenal(board.task, GOALS[board.goal], allowed_knowledge("all"))
    usual = arsenal.screen([])
    make_config(board.task, board.options | usual[0].options)
    backwards = [candidate.label for candidate in reversed(usual)]
    recalled = arsenal.screen([], ["withdrawn:size=3", *backwards])
    assert [each.label for each in recalled] == backwards
    for again, first in zip(reversed(recalled), usual, strict=True):
        assert all(again.point[key] == first.point[key] for key in first.family.space)


def test_what_broke_a_defense_goes_before_what_won_the_longest_search(tmp_path):
    path = tmp_path / "leaderboard.json"
    for board, defense, attack, trials, broken in (
        ("ncf", "mean", "quick", 2, True),
        ("ncf", "median", "quick", 2, True),
        ("ncf", "norm", "searched", 40, False),
        ("steam", "dnc", "its own", 2, True),
        ("ncf", "dnc", "its last", 1, False),
        ("promotion", "dnc", "another goal", 99, True),
    ):
        entry = {"scope": "client", "worst": {"attack": attack}, "trials": trials, "broken": broken}
        add_entry(path, board, defense, entry, tmp_path / "lock")
    order = Leaderboard(BOARDS, path)._proven(BOARDS["ncf"], "dnc", "client")
    assert all(order.pop(2).startswith("stowaway:of=rank-one,") for _ in range(2))
    assert order == ["its last", "its own", "searched", "quick"]


def test_the_need_for_f_is_measured():
    assert _uses_the_count("image", "trimmed-mean", None)
    assert not _uses_the_count("image", "median", None)
    assert _uses_the_count("rec", "bulyan", "client")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--setting", "digit"], "did you mean 'digits'"),
        (["--defense", "medain"], "did you mean 'median'"),
        (["--rounds", "3"], "does not apply to leaderboard"),
        (["--results", "page.md"], "names a .json file"),
    ],
)
def test_bad_input_is_one_line(tmp_path, words, message):
    done = reproduce(tmp_path, *words)
    assert done.exit_code and message in done.output and done.output.count("\n") == 1


def test_a_file_that_is_something_else_is_left_alone(tmp_path):
    (other := tmp_path / "other.json").write_text("[1]")
    assert "not a leaderboard" in reproduce(tmp_path, "--results", other).output
    assert other.read_text() == "[1]"
