"""The threat model, which the simulator enforces whatever an attack returns."""

import numpy as np

from fedsiege.core.errors import FedsiegeError
from fedsiege.protocol.attack import AttackContext, Profiles
from fedsiege.updates.backends.kernels.index import is_well_formed
from fedsiege.updates.rows import Updates


def admit(forged: Updates, context: AttackContext) -> Updates:
    """Refuse rows that no attacker could send, and cut each upload to the row budget."""
    if not isinstance(forged, Updates) or (forged.groups, forged.width) != context.model.shape:
        raise FedsiegeError("an attack must return Updates with the model's groups and width")
    allowed = np.zeros(context.population, bool)
    allowed[context.attackers] = True
    layout = forged.offsets, forged.clients, forged.source, len(forged.values)
    if not is_well_formed(*layout, allowed):
        raise FedsiegeError("an attack may send one row per group from each of its own clients")
    budget = context.row_budget
    if budget is None or forged.sender_sizes.max(initial=0) <= budget:
        return forged
    longest_first = np.lexsort((-forged.squared_norms(), forged.clients))
    starts = forged.senders.spread(np.cumsum(forged.sender_sizes) - forged.sender_sizes)
    keep = np.empty(len(forged), bool)
    keep[longest_first] = np.arange(len(forged)) - starts[longest_first] < budget
    return forged.select(keep)


def checked_profiles(profiles: Profiles, users: int, items: int) -> Profiles:
    """An attack's profiles in the kernels' types. The kernels check no bounds, so this does."""
    offsets = np.array(profiles.offsets, np.int64)
    sides = [np.array(side, np.int32) for side in profiles[1:] if side is not None]
    ordered = len(offsets) == users + 1 and offsets[0] == 0 and (np.diff(offsets) >= 0).all()
    # Read without its sign, a negative item is too large.
    beyond = any(side.view(np.uint32).max(initial=0) >= items for side in sides)
    if not ordered or beyond or any(len(side) != offsets[-1] for side in sides):
        raise FedsiegeError(f"an attack must give {users} profiles of items below {items}")
    return Profiles(offsets, *sides)
