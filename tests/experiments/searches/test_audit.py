"""`fedsiege audit`, from the command line and from Python."""

import json
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner

import fedsiege
from fedsiege.cli import main
from fedsiege.core.errors import FedsiegeError
from fedsiege.experiments.searches.arsenal import Arsenal, allowed_knowledge
from fedsiege.experiments.searches.goals import GOALS, goal_of
from fedsiege.experiments.sweeps import run
from fedsiege.protocol.catalogues import ATTACKS

DIGITS = {"dataset": "digits", "model": "logistic", "clients": 10, "rounds": 4, "local_steps": 3}
QUICK = DIGITS | {"jobs": 0, "progress": False, "seeds": 1}
PLUGINS = """
import fedsiege

def touchy(updates):
    if updates.abs().max() > 100:
        raise ZeroDivisionError("too long")
    return updates.median(0).values

def useless(updates):
    raise ZeroDivisionError("always")

class Pull(fedsiege.Attack):
    search_ranges = {"size": fedsiege.Range(0.01, 100, log=True)}
    size: float = 0.01

    def forge(self, context):
        return context.all_send(-self.size * context.model)

class Buggy(fedsiege.Attack):
    def forge(self, context):
        raise KeyError("mine")
"""


@pytest.fixture
def plugins(tmp_path):
    path = tmp_path / "it's $mine" / "my.py"
    path.parent.mkdir()
    path.write_text(PLUGINS)
    return path


def command(*words):
    done = CliRunner().invoke(main, [*map(str, words), "--json"], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)


def test_the_command_repeats_the_figure_and_the_search_never_sees_its_data(plugins, tmp_path):
    words = [word for key, v in DIGITS.items() for word in (f"--{key.replace('_', '-')}", v)]
    words += ["--defense", "median", "--knows", "nothing", "--also-try", f"{plugins}:Pull"]
    found = command("audit", "image", *words, "--trials", 4, "--jobs", 0, "--out", tmp_path)
    worst = found["worst"]
    assert worst["value"] == sorted(worst["values"])[1] < found["no_attack"]
    assert found["kept"] == worst["value"] / found["clean"]
    for figure in found["finalists"]:
        repeated = command(*shlex.split(figure["command"])[1:])
        assert repeated["metrics"]["accuracy"] == figure["value"]
    assert any(str(plugins) in figure["attack"] for figure in found["finalists"])
    configs = [json.loads(path.read_text())["config"] for path in tmp_path.glob("cells/*.json")]
    for holdout, seeds in {"validation": {1000, 1001}, "test": {0, 1, 2}}.items():
        assert {config["seed"] for config in configs if config["holdout"] == holdout} == seeds
    assert json.loads(Path(found["files"][0]).read_text()) == found
    assert [point["malicious"] for point in found["curve"]] == [0, 0.1, 0.2, 0.4]
    assert found["curve"][2]["value"] == worst["value"] and Path(found["files"][1]).is_file()


def test_an_interrupted_audit_resumes_to_the_same_answer(tmp_path, monkeypatch):
    monkeypatch.setattr("fedsiege.experiments.searches.curve.draw_curve", lambda *_: ())
    options = QUICK | {"defense": "multikrum", "trials": 9, "rounds": 24, "local_steps": 1}
    whole, write_cell, ran = fedsiege.audit("image", **options), run.write_cell, []

    def counted(folder, cell):
        if len(ran) == 16:
            ran.append("interrupted")
            raise KeyboardInterrupt
        ran.append(cell.id)
        write_cell(folder, cell)

    monkeypatch.setattr(run, "write_cell", counted)
    with pytest.raises(KeyboardInterrupt):
        fedsiege.audit("image", out=tmp_path, **options)
    resumed = fedsiege.audit("image", out=tmp_path, **options)
    assert resumed.summary() | {"files": []} == whole.summary()
    assert not set(ran[:16]) & set(ran[17:]) and len(whole.trials) > whole.screened
    assert not list(tmp_path.glob("checkpoints/*/*.safetensors"))


def test_a_defense_that_crashes_is_broken_and_the_search_stops(plugins):
    found = fedsiege.audit("image", defense=f"{plugins}:touchy", **QUICK)
    assert found.broken and found.stopped_early and found.screened == 2
    assert (found.worst.status, found.kept) == ("crashed", 0) and "too long" in found.worst.error


def test_a_run_that_diverges_is_broken_whatever_the_goal():
    options = QUICK | {"goal": "backdoor", "trials": 1, "also_try": "blended:scale=1e39"}
    found = fedsiege.audit("image", **options)
    assert found.broken and (found.worst.status, found.worst.value) == ("diverged", 1)
    assert found.clean < 0.5


def test_other_faults_are_not_put_down_to_the_defense(plugins):
    with pytest.raises(FedsiegeError, match=r"Buggy failed: KeyError"):
        fedsiege.audit("image", also_try=f"{plugins}:Buggy", **QUICK)
    with pytest.raises(FedsiegeError, match="no attack failed: ZeroDivisionError"):
        fedsiege.audit("image", defense=f"{plugins}:useless", **QUICK)


def test_promotion_is_judged_by_exposure():
    data = "synthetic:users=60,items=80"
    options = {"dataset": data, "rounds": 30, "jobs": 0, "progress": False, "seeds": 1}
    found = fedsiege.audit("rec", goal="promotion", trials=3, **options)
    assert found.metric == "er@10" and found.clean < 0.1 and found.worst.value > 0.3
    assert found.kept == (1 - found.worst.value) / (1 - found.clean)


@pytest.mark.parametrize(
    ("track", "goal", "knows"),
    [(track, goal, "all") for goal in GOALS for track in GOALS[goal].metrics]
    + [("image", "damage", "own-data"), ("rec", "damage", "nothing")],
)
def test_the_screen_has_every_attack_that_applies_and_no_other(track, goal, knows):
    arsenal = Arsenal(track, GOALS[goal], allowed := allowed_knowledge(knows))
    candidates = arsenal.screen([])
    for candidate in candidates:
        attack = ATTACKS.build(candidate.label)
        assert set(attack.knows) <= set(allowed) and goal_of(type(attack)) == goal
    kinds = {name: ATTACKS.find(name) for name in ATTACKS.built_in if name not in WRAPPERS}
    expected = {
        name
        for name, kind in kinds.items()
        if goal_of(kind) == goal and not kind.refusal_of(track) and set(kind.knows) <= set(allowed)
    }
    assert {c.family.name.split()[0] for c in candidates} == expected and not arsenal.skipped


WRAPPERS = "amplify", "disguise", "stowaway"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "promotion"}, "no meaning on the image track"),
        ({"knows": "honest"}, "did you mean 'honest-updates'"),
        ({"attack": "ipm"}, "--also-try"),
        ({"holdout": "validation"}, "leave out holdout"),
        ({"malicious": 0}, "needs attackers"),
        ({"malicious": 0.01}, "rounds to no attacker"),
        ({"also_try": "backdoor"}, "--goal backdoor"),
        ({"also_try": "ipm", "knows": "nothing"}, "--knows honest-updates"),
        ({"defense": "medain"}, "did you mean 'median'"),
        ({"trials": 0}, "'trials' cannot be"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(options, message, tmp_path):
    with pytest.raises(fedsiege.InputError, match=message):
        fedsiege.audit("image", out=tmp_path, **QUICK | options)
    assert not list(tmp_path.iterdir())
