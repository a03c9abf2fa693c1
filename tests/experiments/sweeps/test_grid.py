import json
from pathlib import Path

import numpy as np
import pytest

from fedsiege.cli.sweep import command
from fedsiege.core.errors import InputError
from fedsiege.experiments.sweeps.grid import MAX_BYTES, MAX_CELLS, load_grid
from fedsiege.experiments.sweeps.options import SweepOptions
from fedsiege.experiments.sweeps.run import run_sweep, sweep
from tests.experiments.sweeps.support import DIGITS, TINY, cells_of, counts, invoke

pytestmark = pytest.mark.usefixtures("here")
EXAMPLE = Path(__file__).parents[3] / "examples" / "grid.toml"
HEAD = 'dataset = "synthetic:users=60,items=80"\nrounds = 3\n'
CLEAN = HEAD + 'attack = "spattack-o-d"\nattack_start = 2\ndefense = ["mean", "norm:limit=2"]\n'


def column(grid, key, **options):
    return [cell.config[key] for cell in cells_of(grid, **options)]


def saved(content, name="grid.toml"):
    path = Path(name)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_each_defense_share_and_seed_gets_one_clean_baseline():
    attacks = {"attack": ["spattack-o-d", "spattack-l-s"], "malicious": [0.05, 0.1]}
    grid = TINY | attacks | {"defense": ["mean", "median"], "seed": [0, 1, 2]}
    cells = {cell.id: cell for cell in cells_of(grid)}
    attacked = [cell for cell in cells.values() if cell.config["attack"] != "none"]
    assert (len(attacked), len(cells)) == (24, 36)
    for cell in attacked:
        unattacked = {"attack": "none", "malicious": 0}
        assert cells[cell.clean].config == cell.config | unattacked
    assert len(cells_of(grid | {"baselines": False})) == 24


@pytest.mark.parametrize(
    "axes",
    [
        {"malicious": [0.05, 0.1], "attack_start": [1, 2], "row_budget": [5, 6]},
        {"attack": ["none", "spattack-o-d", "spattack-l-d"], "malicious": 0},
        {"defense": ["norm", "norm:limit=1", " norm: limit = 1.0", {"name": "norm", "limit": 1}]},
        {"server_rate": [2, 2.0, "2"], "seed": [0, 0]},
        {"root_size": [5, 6]},
        {"attack": "gaussian", "targets": ["cold", "popular"], "baselines": False},
        {"scope": [None, "item"], "assumed_malicious": [None, 0]},
        DIGITS | {"dataset": "digits", "alpha": [0.1, 1], "shards_per_client": [1, 2]},
    ],
)
def test_equal_cells_are_one(axes):
    assert len(cells_of(TINY | axes)) == 1


@pytest.mark.parametrize(
    "axes",
    [
        {"attack": "spattack-o-d", "attack_start": [1, 2]},
        {"defense": "fltrust", "root_size": [5, 6]},
        {"defense": "krum", "assumed_malicious": [0, 0.1]},
        {"preset": ["default", "spattack"]},
        {"dataset.users": [50, 60]},
        DIGITS | {"dataset": "digits", "partition": "dirichlet", "alpha": [5, 10]},
    ],
)
def test_options_that_matter_make_two_cells(axes):
    assert len(cells_of(TINY | axes | {"baselines": False})) == 2


@pytest.mark.parametrize(
    "text",
    [
        'defense = [{name = "norm", limit = [0.5, 2]}, "median"]',
        'defense = ["norm:limit=0.5", "norm:limit=2", "median"]',
        'defense = ["norm", "median"]\n"defense.limit" = [0.5, 2]',
        'defense = ["norm:limit=9", "median"]\n"defense.limit" = [0.5, 2]',
        '[[defense]]\nname = "norm"\nlimit = [0.5, 2]\n[[defense]]\nname = "median"',
        'defense = "norm"\n[[grid]]\ndefense.limit = [0.5, 2]\n[[grid]]\ndefense = "median"',
    ],
)
def test_a_parameter_is_an_axis_however_it_is_written(text):
    assert column(saved(HEAD + text), "defense") == ["norm:limit=0.5", "norm:limit=2.0", "median"]


def test_a_required_parameter_and_an_objects_parameter_are_axes():
    def shrink(rows, by):
        return rows.mean(0) / by

    saved("def shrink(rows, by):\n    return rows.mean(0) / by\n", "own.py")
    assert column(TINY | {"defense": "own.py:shrink", "defense.by": [1, 2]}, "defense") == [
        "own.py:shrink:by=1",
        "own.py:shrink:by=2",
    ]
    shrink.__defaults__ = (5,)
    table = {"name": shrink, "by": [1, 2]}
    assert column(TINY | {"defense": table}, "defense") == ["shrink:by=1", "shrink:by=2"]


def test_blocks_override_the_top_and_are_overridden_by_quick_and_the_caller():
    text = "seed = 1\n[[grid]]\nreg = 0.1\n[[grid]]\nreg = 0.2\nseed = [2, 3]\n[quick]\nseed = 4"
    path = saved(HEAD + text)
    assert column(path, "seed") == [1, 2, 3]
    assert column(path, "seed", quick=True) == [4, 4]
    assert column(path, "seed", quick=True, overrides={"seed": [5, 6]}) == [5, 6, 5, 6]


@pytest.mark.parametrize("seeds", [range(3), (0, 1, 2), np.arange(3), list(np.arange(3))])
def test_python_sequences_are_axes(seeds):
    assert column(TINY | {"seed": seeds}, "seed") == [0, 1, 2]


def test_paths_start_at_the_grid_file_and_the_callers_at_the_working_directory():
    rows = "".join(f"{user},{(user + k) % 9}\n" for user in range(8) for k in range(3))
    saved("user,item\n" + rows, "study/own.csv")
    saved("user,item\n" + rows + "9,1\n9,2\n", "own.csv")
    saved("def rule(rows):\n    return rows.mean(0)\n", "study/own.py")
    path = saved('dataset = "own.csv"\ndefense = "own.py:rule"\nrounds = 1', "study/grid.toml")
    for overrides, users in (({}, 8), ({"dataset": "own.csv"}, 9)):
        (cell,) = run_sweep(path, "out", jobs=0, overrides=overrides).sweep.cells
        assert (cell.config["dataset"], cell.result.data["users"]) == ("own.csv", users)


def test_the_default_data_set_takes_parameters():
    names = column({"dataset.users": [40, 50]}, "dataset")
    assert names == ["synthetic:users=40", "synthetic:users=50"]


def test_the_command_and_the_function_have_the_same_defaults():
    given = command.make_context("sweep", ["grid.toml"]).params
    defaults = vars(SweepOptions())
    assert defaults.keys() - given.keys() == {"overrides", "progress"}
    assert all(given[key] == defaults[key] for key in given.keys() & defaults.keys())


def test_only_varied_options_are_axes():
    grid = TINY | {"attack": "spattack-o-d", "attack_start": 2, "seed": [0, 1], "reg": [0.1]}
    assert run_sweep(grid, None, dry_run=True).sweep.axes == ["attack", "seed"]


def test_a_pairing_without_a_meaning_is_skipped_in_plain_sight():
    path = saved(HEAD + 'defense = ["median", "krum"]\nscope = "client"\nseed = [0, 1]')
    done = invoke(path, "--out", "out", "--jobs", 0, "--json")
    assert json.loads(done.stdout) == {"ran": 2, "reused": 0, "failed": 0}
    assert done.stderr.count("Skipped: median does not run at scope client") == 1
    with pytest.warns(UserWarning, match="skipped: median"):
        assert set(sweep(path, "out").defense) == {"krum"}
    with pytest.raises(InputError, match="median does not run at scope client"):
        cells_of(TINY | {"defense": "median", "scope": "client"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('task = "image"\nbatchsize = 8', "did you mean 'batch-size'"),
        ('defense = ["mean", "Multikrum"]', "did you mean 'multikrum'"),
        ('task = "image"\npartition = ["iid", "tua"]', "'tua'"),
        ('attack = ["none", "tua"]\nmalicious = 0', "unknown attack 'tua'"),
        ("Seed = 1", "did you mean 'seed'"),
        ("seed = 1\n[quick]\nround = 1", "did you mean 'rounds'"),
        ("[[grids]]\nseed = 1", "did you mean 'grid'"),
        ("[[grid]]\nbaselines = false", "belongs at the top"),
        ('baselines = "no"', "true or false"),
        ('task = "recs"', "did you mean 'rec'"),
        ('task = "rec"\nclients = 5', "'clients' belongs to the image track"),
        ('dataset = ["synthetic", "ml100k"]', "did you mean 'ml-100k'"),
        ('dataset = "absent.csv"', "no such file"),
        ('defense = "norm"\n"defense.limt" = [1, 2]', "did you mean 'limit'"),
        ('defense = "median"\n"defense.limit" = 1', "unknown defense parameter 'limit'"),
        ('defense = {name = "norm", limt = 1}', "did you mean 'limit'"),
        ('defense = {name = "norm", limit = [1, -1]}', "'limit' cannot be '-1'"),
        ("defense = [{limit = 1}]", "needs a name"),
        ('defense = "norm"\ndefense.limit = 1', "put the key in quotes"),
        ('"seed.first" = 1', "seed has no parameters"),
        ("seed = {from = 0, to = 3}", "not a table"),
        ("seed = []", "empty list"),
        ("seed = [[0, 1]]", "list within a list"),
        ('seed = "0, 1"', "cannot be '0, 1'"),
        ("rounds = [3, 0]", "'rounds' cannot be 0"),
        ('attack = "spattack-o-d+spattack-l-d"', "attacks do not chain"),
        ("attack_start = 1\nattack-start = 2", "given twice"),
        ('attack = "spattack-o-d"\nmalicious = "5%"', "cannot be '5%'"),
        ("seed = 1\ndefense = median", "line 2.*'defense = median'"),
        ("defense = \u201cmedian\u201d", "line 1.*\u201cmedian"),
        ("malicious = 0,05", "line 1.*0,05"),
        ("seed: 1", "line 1.*seed: 1"),
        ('dataset = "C:\\Users\\own.csv"', "forward slashes"),
        ("seed = " + "[" * 5000, "not valid TOML"),
        ("# nothing yet\n", "the grid is empty"),
        ("seed = 1".encode("utf-16"), "save it as UTF-8"),
        ("# caf\u00e9\nseed = 1".encode("cp1252"), "save it as UTF-8"),
        (HEAD + 'attack = "spattack-o-d"\nmalicious = [0.1, 0.001]', "no attacker.*=0.001"),
        (HEAD + 'attack = "spattack-o-d"\nattack_start = 4', "after the last of 3"),
        ('task = "image"\nattack = "alie"\nmalicious = [0.2, 0.6]\ndefense = "krum"', "at most"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_mistake_is_named_before_anything_is_written(text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        counts(saved(text))
    assert "\n" not in str(refusal.value)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " \t# caf\u00e9\n\n  ").strip(),
        CLEAN.replace('"', "'").replace(" = ", "="),
        CLEAN.replace("attack_start", "attack-start").replace("= 3", "= 3.0"),
        CLEAN.replace("= 3", '= ["3"]').replace('2"]', '2",\n]'),
        "[grid]\n" + CLEAN,
    ],
)
def test_a_grid_as_people_save_it_has_the_same_cells(content):
    assert cells_of(saved(content)) == cells_of(saved(CLEAN))


def test_a_grid_past_a_limit_is_refused_without_being_expanded():
    hundred = list(range(1, 101))
    for grid in (
        dict.fromkeys(("seed", "rounds", "dimension", "root_size", "eval_every"), hundred),
        {"seed": range(10**15)},
        {"defense": {"name": "norm", **dict.fromkeys("abcdefg", hundred)}},
        {"seed": range(MAX_CELLS), "grid": [{}, {}]},
    ):
        with pytest.raises(InputError, match="limit of 50,000 cells"):
            load_grid(grid)
    assert load_grid({"seed": range(MAX_CELLS)})
    with pytest.raises(InputError, match="limit of 1 MB"):
        load_grid(saved("#" * MAX_BYTES + "\nseed = 1"))


@pytest.mark.parametrize("form", ["{} = 1", "[{}]", "x = {{{} = 1}}"])
@pytest.mark.parametrize("part", ["a", ' "a.b" ', "'a'"])
def test_a_key_of_very_many_parts_is_refused_before_it_is_parsed(form, part, monkeypatch):
    monkeypatch.setattr("tomllib.loads", pytest.fail)
    with pytest.raises(InputError, match=r"line 2 of .* 16 parts"):
        load_grid(saved("seed = 1\n" + form.format(".".join([part] * 100_000))))


def test_a_dry_run_lists_the_cells_and_writes_nothing():
    done = invoke(saved(CLEAN), "--out", "out", "--dry-run")
    assert "to run  attack=spattack-o-d defense=norm:limit=2.0\n" in done.stdout
    assert done.stdout.endswith("4 cells: 4 to run, 0 stored.\n")
    assert not Path("out").exists()
    counts(TINY | {"assumed_malicious": 0.05})
    listed = json.loads(invoke("grid.toml", "--out", "out", "--dry-run", "--json").stdout)
    assert [cell["status"] for cell in listed["cells"]] == ["ok", *["missing"] * 3]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("grid.toml", "--out"),
        ("absent.toml --out out", "No such file"),
        ("~absent.toml --out ~out", "No such file"),
        (". --out out", "Is a directory"),
        ("grid.toml --out grid.toml", "is a file"),
        ("grid.toml --out grid.toml/out --jobs 0", "cannot write"),
        ("grid.toml --out out --quick", "no [quick] table"),
        ("grid.toml --out out --jobs 2 --scheduler ADDRESS", "not both"),
    ],
)
def test_the_command_refuses_in_one_line(arguments, cause):
    saved(CLEAN)
    done = invoke(*arguments.split())
    assert done.exit_code == 1
    (line,) = done.stderr.splitlines()
    assert cause in line


def test_the_example_runs():
    done = invoke(EXAMPLE, "--quick", "--out", "out", "--jobs", 0)
    assert done.stdout == "24 cells in out: 24 ran, 0 reused, 0 failed.\n"
    assert "1/24 cells, ETA" in done.stderr
