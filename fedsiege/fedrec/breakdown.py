"""How much of the catalogue attackers can outvote (Zhang et al. 2025, Proposition 2)."""

from collections.abc import Iterable

import numpy as np
from numpy import ndarray

from fedsiege.fedrec.power_law import PowerLaw


def breakdown_table(
    shares: Iterable[float],
    users: int,
    degrees: ndarray,
    honest_rows: ndarray,
    law: PowerLaw,
    point: float,
    participation: float,
    *,
    added: bool = True,
) -> list[dict[str, float]]:
    """Per attacker share, the share of items that a rule with this breakdown point loses.

    An item is lost once attackers who send to every item hold `point` of its rows. Attackers are
    `added` to the users, or else are some of them, and then take their share of honest rows away.
    """
    table, cold = [], (degrees == 0).mean()
    for share in shares:
        attackers = int(users * share / (1 - share if added else 1) + 1e-9)
        most = attackers * (1 - point) / point / (1 if added else 1 - share)
        lost = {
            "predicted": cold + (1 - cold) * law.share_up_to(most),
            "by_degree": (degrees <= most).mean(),
            "by_rows": (honest_rows <= most * participation).mean(),
        }
        lost = {name: float(value) if attackers else 0.0 for name, value in lost.items()}
        table.append({"malicious": share, "attackers": attackers, **lost})
    return table


def degree_table(degrees: ndarray) -> dict[str, ndarray]:
    """Each degree, the items that have it, and the share of items with at least as many."""
    values, counts = np.unique(degrees, return_counts=True)
    at_least = counts[::-1].cumsum()[::-1] / len(degrees)
    return {"degree": values, "items": counts, "share_at_least": at_least}
