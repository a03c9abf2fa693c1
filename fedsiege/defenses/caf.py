"""CAF, the covariance-bound agnostic filter (Allouah et al., ICML 2025).

Ours: the top direction is exact, where ByzFL takes one power step from a random start. A row that
has lost its weight stops setting the size of a pass once it lies far beyond all that have not.
Otherwise one huge row would stall the filter.
"""

from fedsiege.protocol.defense import Context, Selector, Verdict
from fedsiege.updates.filtering import least_variance_weights
from fedsiege.updates.members import Members


class CovarianceFilter(Selector):
    """Take up to 2f of weight from the rows that lie far along the top direction of variance."""

    source = "Allouah et al. 2025"
    checked = "run"
    weakness = "shifts that add no more variance than the honest rows have in some direction"

    def weigh(self, members: Members, context: Context) -> Verdict:
        weights = least_variance_weights(members, floors=members.sizes - 2 * context.f)
        return Verdict(weights, scores=1 - weights)
