"""Small random rounds for tests."""

import numpy as np
import torch

from fedsiege.updates.rows import Updates


def sparse_round(seed, clients=23, groups=9, width=5, colluders=0, dtype=torch.float32):
    """Uneven groups, the first one empty; `colluders` more clients share one row per group."""
    rng = np.random.default_rng(seed)
    ids = rng.permutation(clients + colluders)
    sent = rng.random((clients, groups)) < np.linspace(0, 1, groups) if groups > 1 else None
    who, where = np.nonzero(np.ones((clients, 1)) if sent is None else sent)
    rows = torch.tensor(rng.normal(size=(len(who), width)), dtype=dtype)
    honest = Updates.sparse(rows, ids[who], where, (len(ids), groups))
    if not colluders:
        return honest
    forged = Updates(
        torch.tensor(rng.normal(size=(groups, width)), dtype=dtype),
        np.repeat(np.arange(groups, dtype=np.int32), colluders),
        np.tile(np.sort(ids[clients:]).astype(np.int32), groups),
        np.arange(groups + 1) * colluders,
        len(ids),
    )
    return honest.joined(forged)


def each_group(updates):
    """Each group's rows in float64."""
    return [updates.rows(g).double().numpy(force=True) for g in range(updates.groups)]


def whole_uploads(updates):
    """One flat float64 vector per client that sent anything."""
    full = np.zeros((updates.population, updates.groups, updates.width))
    full[updates.clients, updates.group_of] = updates.rows().numpy()
    return full[np.unique(updates.clients)].reshape(-1, updates.groups * updates.width)


TENSORS = {"before": (7,), "weight": (12, 50), "bias": (12,)}


def layered_rows(rng, count, triggered=0):
    """Synthetic gradients of errors times inputs. The first rows' inputs also have a trigger."""
    fixed = np.random.default_rng(97)
    axes = np.linalg.qr(fixed.normal(size=(50, 50)))[0]
    errors = rng.normal(size=(count, 12, 40)) + fixed.normal(size=(12, 40))
    seen = rng.normal(size=(count, 40, 50)) * 0.85 ** np.arange(50)
    seen[:triggered, :, 40] += 0.5
    rest = rng.normal(size=(count, 19))
    return np.hstack([rest[:, :7], (errors @ seen @ axes).reshape(count, -1), rest[:, 7:]])
