"""Every output says where its metrics are of a sample of the users."""

import json

from click.testing import CliRunner

import fedsiege
from fedsiege.cli import main
from fedsiege.experiments.reports.captions import where
from fedsiege.experiments.reports.layout import arrange
from fedsiege.fedrec import user_sample
from tests.experiments.reports.invented import invent, with_results
from tests.simulations import TINY

OPTIONS = ["--dataset", TINY, "--rounds", "2", "--eval-users", "30"]


def printed(*words):
    done = CliRunner().invoke(main, [*words, *OPTIONS], catch_exceptions=False)
    return " ".join(done.stdout.split())


def test_a_run_shows_each_error_beside_its_metric():
    text, metrics = printed("rec"), json.loads(printed("rec", "--json"))["metrics"]
    assert "sample of 30 users" in text and "_se" not in text
    assert f" hr@10 {metrics['hr@10']:.4f} {metrics['hr@10_se']:.4f}" in text


def test_an_audit_names_its_sample(tmp_path):
    search = "audit", "rec", "--trials", "1", "--seeds", "1", "--jobs", "0", "--out", str(tmp_path)
    assert "sample of 30 users" in printed(*search)
    clean = json.loads(printed(*search, "--json"))["baselines"]["clean"]
    assert clean["user_sample"] == 30 and clean["standard_error"] > 0


def test_captions_name_the_sample():
    sweep = invent({"task": "rec", "dataset": TINY})
    assert "sample" not in where(arrange(sweep))
    sweep = with_results(sweep, lambda _: {"data": {"user_sample": 5000}})
    assert where(arrange(sweep)).endswith("each run evaluating a sample of 5,000 users")


def test_a_saved_run_that_ranked_everyone_still_does(tmp_path, monkeypatch):
    result = fedsiege.run(dataset=TINY, rounds=1, out=tmp_path)
    monkeypatch.setattr(user_sample, "_ranking_dominates", lambda *_: True)
    monkeypatch.setattr(user_sample, "DEFAULT_USERS", 10)
    assert fedsiege.load(tmp_path).evaluate() == result.metrics
