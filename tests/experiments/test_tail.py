import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import fedsiege
from fedsiege.cli import main
from fedsiege.core.errors import InputError
from tests.simulations import SMALL, TINY, simulation

SETTING = {"dataset": SMALL, "attack": "spattack-o-d", "rounds": 30}


@pytest.fixture(scope="module")
def study():
    return fedsiege.tail(defense="mean,median,norm:limit=2", **SETTING)


def test_buckets_agree_with_plain_runs(study):
    assert study.defenses["defense"].tolist() == ["mean", "median", "norm:limit=2.0"]
    table = study.buckets[study.buckets["defense"] == "median"].set_index("bucket")
    for prefix, changes in ("", {}), ("clean_", {"attack": "none"}):
        metrics = fedsiege.run(defense="median", **SETTING | changes).metrics
        assert table.loc["all", f"{prefix}ndcg@10"] == pytest.approx(metrics["ndcg@10"])
        for bucket in "head", "mid", "tail":
            assert table.loc[bucket, f"{prefix}hr@10"] == pytest.approx(metrics[f"{bucket}_hr@10"])
    assert table["exposure"].tolist()[-1] == pytest.approx(table["exposure"].iloc[:-1].sum())


def test_damage_under_a_cancelled_mean(study):
    items = study.items[study.items["defense"] == "mean"]
    clean, untrained = simulation(dataset=SMALL, rounds=30), simulation(dataset=SMALL).track.model
    clean.run()
    drift = (untrained - clean.track.model).norm(dim=1) / clean.track.model.norm(dim=1)
    assert np.allclose(items["error"], 1, atol=1e-3) and np.allclose(
        items["drift"], drift, atol=1e-3
    )
    assert np.allclose(items["attacker_share"], 21 / (21 + items["honest_rows"]))
    assert items["exposure"].sum() == 10 * 400


def test_compromised_users_are_left_out_as_in_a_plain_run():
    setting = SETTING | {"attack": "sign-flip", "attackers": "compromised", "rounds": 5}
    study, plain = fedsiege.tail(**setting), fedsiege.run(**setting)
    assert study.defenses["ndcg@10"][0] == pytest.approx(plain.metrics["ndcg@10"])
    assert study.breakdown.set_index("malicious").loc[0.05, "attackers"] == 20


def test_no_attack_does_no_damage():
    buckets = fedsiege.tail(dataset=TINY, rounds=2).buckets
    assert not buckets[["attacker_share", "error", "drift"]].any(axis=None)


def test_the_folder_keeps_own_ids_and_other_studies(tmp_path):
    names = ["=1+1", "007", "café, noir", *map(str, range(20))]
    pairs = [(user, names[(3 * user + k) % 23]) for user in range(40) for k in range(6)]
    pd.DataFrame(pairs, columns=["user", "item"]).to_csv(tmp_path / "own.csv", index=False)
    command = ["tail", "--dataset", str(tmp_path / "own.csv"), "--rounds", "2", "--json"]
    command += ["--attack", "spattack-l-s", "--defense", "mean", "--defense", "tailguard"]
    done = CliRunner().invoke(main, [*command, "--out", str(tmp_path / "out")])
    assert [row["defense"] for row in json.loads(done.stdout)["defenses"]] == ["mean", "tailguard"]
    items = pd.read_csv(tmp_path / "out" / "items.csv", dtype=str)["item"]
    assert set(items) == {"'=1+1", *names[1:]}
    assert {path.stem for path in (tmp_path / "out").glob("*.png")} == {
        "degrees",
        "breakdown",
        "buckets",
    }
    with pytest.raises(InputError, match="another study"):
        fedsiege.tail(dataset=TINY, rounds=2, out=tmp_path / "out")


def test_damage_counts_from_the_start_of_the_attack():
    study = fedsiege.tail(
        dataset=TINY, attack="spattack-o-d", malicious=0.2, rounds=5, attack_start=5
    )
    items = study.items
    assert np.allclose(items["attacker_share"], 15 / (15 + items["honest_rows"]))
    assert np.allclose(items["error"], 1, atol=1e-3)
    assert study.defenses["items_outvoted"][0] == (items["honest_rows"] <= 15).mean() > 0


def test_a_tuple_is_one_chain():
    assert list(fedsiege.tail(dataset=TINY, rounds=1, defense=("arc", "mean")).results) == [
        "arc+mean"
    ]
    with pytest.raises(InputError, match="as a list"):
        fedsiege.tail(dataset=TINY, defense=("median", "norm"))


def test_the_tables_of_a_study_on_validation_data_say_so(tmp_path):
    fedsiege.tail(dataset=TINY, rounds=1, holdout="validation", out=tmp_path)
    for path in tmp_path.glob("*.*"):
        assert path.suffix in (".png", ".pdf") or "validation" in path.read_text(), path.name
