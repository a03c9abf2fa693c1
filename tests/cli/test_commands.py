import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from fedsiege.cli import main
from fedsiege.protocol.catalogues import ATTACKS, DEFENSES
from tests.simulations import TINY

REC = f"rec --dataset {TINY} --rounds 2"


def invoke(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def test_json_is_one_object():
    summary = json.loads(invoke(f"{REC} --attack spattack-o-d --defense multikrum --json").stdout)
    assert summary["status"] == "ok" and summary["seconds_per_round"] > 0
    assert (summary["data"]["users"], summary["config"]["assumed_malicious"]) == (60, 0.05)
    assert {"hr@5", "sampled_ndcg@10", "detection_recall"} <= summary["metrics"].keys()


@pytest.mark.parametrize(
    ("command", "expected"),
    [(REC, "most popular"), (f"tail --dataset {TINY} --rounds 2", "breakdown point")],
)
def test_a_run_ends_with_a_table(command, expected):
    assert expected in invoke(command).stdout


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{REC} --defense Multikrum", "did you mean 'multikrum'"),
        (f"{REC} --attack spatack-o-d", "did you mean 'spattack-o-d'"),
        (f"{REC} --defense norm:limt=2", "did you mean 'limit'"),
        (f"{REC} --defense centered-clipping:tua=2", "'tua'"),
        (f"{REC} --defense nnm", "chain a rule after it"),
        (f"{REC} --defense median --scope client", "does not run at scope client"),
        (f"{REC} --attack spattack-o-d --malicious 1", "'malicious' cannot be '1'"),
        (f"{REC} --attack spattack-o-d --malicious -0.1", "'malicious' cannot be"),
        (f"{REC} --attack spattack-o-d --malicious nan", "'malicious' cannot be"),
        (f"{REC} --attack spattack-o-d --malicious 0.001", "rounds to no attacker"),
        (f"{REC} --attack spattack-o-d --attack-start 3", "after the last of 2"),
        (f"{REC} --participation 0.001", "rounds to none"),
        (f"{REC} --preset paper", "'preset' cannot be 'paper'"),
        ("rec --dataset no/such/u.data", "no/such/u.data"),
        ("rec --roundz 2", "--rounds"),
        ("image --defense tailguard", "does not run on the image track"),
        ("recc", "did you mean 'rec'"),
    ],
)
def test_bad_input_is_one_line(command, cause):
    done = invoke(command)
    assert done.exit_code and not done.stdout
    assert cause in done.stderr and len(done.stderr.splitlines()) == 1


def test_list_shows_every_method_and_what_it_refuses():
    listed = json.loads(invoke("list --json").stdout)
    assert [entry["name"] for entry in listed["attacks"]] == ATTACKS.names()
    defenses = {entry["name"]: entry for entry in listed["defenses"]}
    assert list(defenses) == DEFENSES.names()
    assert all(entry["summary"] and entry["source"] for kind in listed.values() for entry in kind)
    assert defenses["tailguard"]["runs_on"] == ["rec per client"]
    assert defenses["qubo"]["weakness"] in invoke("list defenses").stdout.replace("\n", "")


def test_the_demo_shows_the_attack_and_the_cure(tmp_path):
    lines = invoke(f"demo --out {tmp_path} --rounds 30").stdout.splitlines()
    clean, attacked, _, defended = (float(line.split()[-2]) for line in lines[4:8])
    assert "synthetic" in lines[0] and attacked < 0.2 * clean < 0.8 * clean < defended
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_help_imports_nothing_heavy():
    script = """
import sys
from fedsiege.cli import main
for command in [], ["rec"], ["image"], ["tail"], ["list"], ["demo"], ["data"]:
    main([*command, "--help"], standalone_mode=False)
sys.exit(" ".join({"torch", "numba", "numpy", "pandas"} & set(sys.modules)) or None)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_help_still_works_after_list():
    for words in ["list"], ["--help"]:
        done = CliRunner().invoke(main, words)
        assert done.exit_code == 0 and "rec" in done.output
