"""Mimic (Karimireddy et al., ICLR 2022). It knows the honest rows."""

import numpy as np

from fedsiege.protocol.attack import Attack, AttackContext, Knowledge
from fedsiege.updates.extremes import row_with_largest
from fedsiege.updates.rows import Updates


class Mimic(Attack):
    """Copy one honest client, to give its data too much weight."""

    source = "Karimireddy et al. 2022"
    checked = "read"
    knows = (Knowledge.HONEST_UPDATES,)

    def forge(self, context: AttackContext) -> Updates:
        honest = context.honest()
        # One ranking for the whole run, so that a group's victim changes only when it is absent.
        if "preference" not in context.state:
            ranking = context.fixed_rng().permutation(context.population)
            context.state["preference"] = ranking.astype(np.float64)
        preference = np.asarray(context.state["preference"])
        return context.all_send(row_with_largest(honest, honest.of_clients(preference)))
