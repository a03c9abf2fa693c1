import numpy as np
import pytest
import torch
from torch.nn.functional import cosine_similarity
from torch.testing import assert_close

from fedsiege.attacks.adaptive.posing import usual_row
from tests.simulations import forged_rows, simulation


def test_twins_head_for_their_leaders_which_sink_while_padding_holds_no_pull():
    run = simulation(attack="eclipse:head=2,twins=4,lifts=2,sinks=1,padding=3", malicious=0.1)
    model, ranked = run.track.model.clone(), np.argsort(-run.track.data.degrees(), kind="stable")
    played, places = run.step(), model - model.mean(0)
    forged = forged_rows(run, played)
    pulls = forged.means() + run.config.reg * model
    head, twins, padding = ranked[:2], ranked[::-1][:4].copy(), ranked[-7:-4]
    assert set(forged.upload_sizes[run.track.roster.attackers]) == {6}
    assert forged.sizes[twins].tolist() == [3] * 4 and forged.sizes[padding].tolist() == [6] * 3
    wishes = torch.cat([1.5 * places[np.tile(head, 2)] - places[twins], -places[head]])
    pulled = pulls[np.append(twins, head)]
    assert_close(cosine_similarity(pulled, wishes), torch.ones(6))
    assert_close(pulled.norm(dim=1), torch.full((6,), 2 * usual_row(played.honest)))
    assert pulls[padding].abs().max() < 1e-8


@pytest.mark.parametrize(
    "attack", ["eclipse:sinks=2", "rank-one:decoys=5", "rank-one-promote:cover=1"]
)
def test_ballast_brings_the_sum_of_each_upload_to_zero(attack):
    def net_share(ballast):
        run = simulation(attack=f"{attack},ballast={ballast}", malicious=0.1)
        decay = run.config.reg * run.track.model
        forged = forged_rows(run, run.step())
        pulls = forged.with_rows(forged.rows() + decay[forged.group_of])
        return pulls.client_sums(np.ones(len(pulls))).norm(dim=1).sum() / pulls.norms().sum()

    assert net_share(4) < 1e-5 and net_share(0) > 0.1
