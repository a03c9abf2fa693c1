import subprocess
import sys

import numpy as np
import pytest
import torch

from fedsiege import Aggregate, Defense, InputError
from fedsiege.protocol.catalogues import DEFENSES
from fedsiege.testing import check_defense
from fedsiege.testing.defenses import CHECKS

# Each of these is named as a weakness in the method's own documentation.
BY_DESIGN = {
    "mean": {"finite", "outliers"},
    "foolsgold": {"outliers"},
    "qubo": {"outliers"},
    "union": {"outliers"},
    "hics": {"outliers", "items-alone"},
    "rlr": {"outliers"},
    "pieck-defense": {"outliers"},
    "fldetector": {"outliers"},
}
SHARES = {"alignins": 0.3, "multi-metrics": 0.15}
SPECS = {
    "deepsight": "deepsight:samples=20,draws=1",  # For speed.
    "rlr": "rlr:threshold=4",  # Its default differs between an item and a dense round.
    "weak-dp": "weak-dp:limit=1",  # Its default is four times as long as these rounds' rows.
}


@pytest.mark.parametrize("name", DEFENSES.built_in)
def test_every_defense_keeps_the_contract(name):
    check_defense(SPECS.get(name, name), skip=BY_DESIGN.get(name, ()), share=SHARES.get(name, 0.5))


@pytest.mark.parametrize(
    "chain", ["arc+mean", "nnm+krum", "bucketing+geometric-median", "two-sided:estimate-f=true"]
)
def test_chains_keep_it(chain):
    check_defense(chain)


def broken(step):
    class Broken(Defense):
        def aggregate(self, updates, context):
            answer = step(updates, context)
            return answer if isinstance(answer, Aggregate) else Aggregate(answer)

    return Broken()


def overwrites(updates, context):
    updates.values.mul_(0.99)
    return updates.medians()


def counts_copies_once(updates, context):
    first = np.zeros(len(updates), bool)
    first[np.unique(updates.source, return_index=True)[1]] = True
    return updates.select(first).medians()


BROKEN = {
    "answer": (lambda u, c: u.medians().double(), "float64"),
    "repeatable": (lambda u, c: u.medians() + np.random.default_rng().random(), "context.rng"),
    "unchanged": (overwrites, "changed the rows"),
    "one-group": (lambda u, c: u.values[: u.groups].clone(), "updates.rows"),
    "items-alone": (lambda u, c: u.medians() * 0.9 + u.medians().mean(0) / 10, "alone"),
    "order": (lambda u, c: u.select(u.clients % 2 == 0).medians(), "renumbering"),
    "scores": (lambda u, c: Aggregate(u.medians(), scores=np.arange(23.0)), "changed a score"),
    "shared-rows": (counts_copies_once, "copies"),
    "tiny": (lambda u, c: u.medians() * u.moments()[1] / u.moments()[1], "one client"),
    "finite": (lambda u, c: u.medians() + 0 * u.sums() ** 2, r"1e\+38 in the first"),
    "outliers": (lambda u, c: u.means(), r"1e\+38 in the first"),
}


@pytest.mark.parametrize("check", CHECKS)
def test_each_check_can_fail_and_says_why(check):
    step, reason = BROKEN[check]
    with pytest.raises(AssertionError, match=f"{check} .*{reason}"):
        check_defense(broken(step), skip=set(CHECKS) - {check})


def test_a_rule_is_held_to_the_most_attackers_that_it_claims():
    def trims_three(updates, context):
        cut = np.minimum(3, np.maximum(updates.sizes - 1, 0) // 2)
        return updates.window_means(cut, updates.sizes - 2 * cut)

    with pytest.raises(AssertionError, match=r"outliers .* in 11 of 23 rows"):
        check_defense(broken(trims_three))
    check_defense(broken(trims_three), share=0.15)
    with pytest.raises(InputError, match="share must be"):
        check_defense("median", share=30)


def test_a_step_of_zero_is_not_near_the_honest_rows():
    with pytest.raises(AssertionError, match="outliers"):
        check_defense(lambda rows: torch.zeros(rows.shape[1]))


def test_a_function_and_a_file_can_be_checked(tmp_path):
    check_defense(lambda rows: rows.median(0).values)
    (tmp_path / "mine.py").write_text("def first(rows):\n    return rows[0]\n")
    with pytest.raises(AssertionError, match=r"(?s)order \(dense\).*outliers \(per item\)"):
        check_defense(f"{tmp_path / 'mine.py'}:first")


def test_a_misspelt_check_is_refused():
    with pytest.raises(InputError, match="did you mean 'outliers'"):
        check_defense("median", skip=["outlier"])


def test_the_checks_need_no_pytest():
    code = "import sys, fedsiege.testing; sys.exit('pytest' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
