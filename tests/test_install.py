"""An installed copy works outside the checkout.

To stay cheap and offline, a new environment borrows this one's dependencies and compiled kernels.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import packages_distributions
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]
ENVIRONMENT = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
AUDIT = """
audit rec --dataset synthetic:users=40,items=60 --defense my.py:rule --knows honest-updates
--rounds 2 --trials 1 --seeds 1 --out results --json
"""
WHERE = """
import importlib.metadata, importlib.util, json, fedsiege
other = importlib.util.find_spec("datasets")
tops = {file.parts[0] for file in importlib.metadata.files("fedsiege")}
print(json.dumps([fedsiege.__file__, other and other.origin, list(tops)]))
"""


def run(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A fresh repository of the files that a commit of the working tree would hold."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-coz", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    run("git", *author, "commit", "--no-gpg-sign", "-m", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def compiled():
    """Copies of the package that may hold compiled kernels, the fullest last."""
    return [ROOT / "fedsiege"]


def borrow_kernels(lender, package):
    for cached in lender.rglob("__pycache__/*.nb[ic]"):
        place = package / cached.relative_to(lender)
        name = f"{cached.name.partition('.')[0]}.py"
        theirs, ours = cached.parents[1] / name, place.parents[1] / name
        if theirs.exists() and ours.exists() and theirs.read_bytes() == ours.read_bytes():
            place.parent.mkdir(exist_ok=True)
            shutil.copy(cached, place)
            # numba may go by the source's time.
            shutil.copystat(theirs, ours)


def wheel(repository, folder):
    # By way of a source archive, so that this is checked too.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository, cwd=folder)
    return next(folder.glob("*.whl"))


def git_address(repository, folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize(("source", "jobs"), [(wheel, "1"), (git_address, "0")])
def test_a_new_environment_runs_an_audit(source, jobs, repository, compiled, tmp_path):
    home, work = tmp_path / "environment", tmp_path / "work"
    venv.create(home, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": home, "platbase": home})
    packages, programs = Path(paths["purelib"]), Path(paths["scripts"])
    # The .pth files of a folder added like this are not read, so the editable install is unseen.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python, fedsiege = programs / "python", programs / "fedsiege"
    offline = "--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check"
    install = python, "-m", "pip", "install", *offline, "--ignore-installed"
    run(*install, source(repository, tmp_path), cwd=tmp_path)
    borrow_kernels(compiled[-1], packages / "fedsiege")
    compiled.append(packages / "fedsiege")
    work.mkdir()

    ours, datasets, tops = json.loads(run(python, "-c", WHERE, cwd=work))
    assert Path(ours).is_relative_to(packages)
    assert not (datasets and Path(datasets).is_relative_to(home))
    assert {top for top in tops if not top.endswith(".dist-info")} == {"fedsiege", ".."}
    for file in (repository / "fedsiege").rglob("*.*"):
        assert (packages / file.relative_to(repository)).exists()

    (work / "my.py").write_text("def rule(updates):\n    return updates.median(0).values\n")
    audit = json.loads(run(fedsiege, *AUDIT.split(), "--jobs", jobs, cwd=work))
    assert (audit["defense"], audit["worst"]["status"]) == ("my.py:rule", "ok")
    assert len(audit["trials"]) == 1 and not audit["skipped"]
    assert all(Path(file).stat().st_size for file in audit["files"])

    run(fedsiege, "report", "results", cwd=work)
    page = (work / "results/report/index.html").read_text("utf-8")
    assert "Audit of rule" in page and "my.py" not in page


def test_the_declared_dependencies_are_those_that_are_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    required = set(map(distribution, project["dependencies"]))
    extras = project["optional-dependencies"]
    optional = set(map(distribution, extras["cluster"] + extras["flower"]))
    graph = grimp.build_graph("fedsiege", include_external_packages=True, cache_dir=None)
    tops = {module.partition(".")[0] for module in graph.modules}
    # Ocean is a bundle of the distributions under `dwave`.
    homes = packages_distributions() | {"dwave": ["dwave-ocean-sdk"]}
    imported = {
        distribution(homes.get(top, [top])[0])
        for top in tops - sys.stdlib_module_names - {"fedsiege"}
    }
    assert imported - required <= optional
    # Users may name its sampler, as `solver=neal.SimulatedAnnealingSampler`.
    assert required - imported == {"dwave-neal"}


def distribution(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")
