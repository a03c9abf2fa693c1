"""`two-sided` as its page states it, a client at a time, in float64."""

from collections import defaultdict

import numpy as np
from numpy.linalg import norm

SIDES = [("length", 0.4), ("agreement", -0.6), ("heading", -0.6), ("heading", 1)]
SIDES += [("oddness", 1), ("peak", 0.7), ("offset", -0.5), ("kinship", -1)]
FLOORS = {"length": (0.05, 0), "agreement": (0.005, 0.1), "heading": (0.01, 0.1)}
FLOORS |= {"oddness": (0.03, 0), "peak": (0.05, 0), "offset": (0.05, 0), "kinship": (0.1, 0)}


def middle(values):
    return np.sort(values)[len(values) // 2]


def against_core(units, core):
    offsets, kinships = np.zeros((2, len(units)))
    for i, unit in enumerate(units if core.sum() >= 6 else []):
        others = units[core & (np.arange(len(units)) != i)]
        offset = unit - others.mean(0)
        offsets[i], kinships[i] = np.log([norm(offset), np.std(others @ offset) / norm(offset)])
    return {"offset": offsets, "kinship": kinships}


class Oracle:
    def __init__(self, dense=True):
        self.sums, self.rounds = defaultdict(float), defaultdict(float)
        self.course, self.dense = None, dense

    def step(self, rows, ids, f):
        n, lengths = len(rows), norm(rows, axis=1)
        units, usual_length = rows / lengths[:, None], np.median(lengths)
        apart = 1 - units @ units.T
        others = [np.sort(np.delete(apart[i], i)) for i in range(n)]
        usual = np.median([line[: max(n - f - 2, f)].mean() for line in others])
        nearest = np.sort([1 - line[0] / usual for line in others])[(n - f) // 2]
        clumping = (1 - np.clip(nearest, 0, 0.95)) ** -0.5

        measured = {"length": np.log(lengths) + np.maximum(lengths / (3 * usual_length) - 1, 0)}
        if self.course is not None:
            measured["heading"] = units @ self.course / norm(self.course)
        if self.dense:
            sizes = np.sort(np.abs(units), axis=0)[n - 1 - f]
            measured["oddness"] = np.log(norm(units / (sizes / sizes.mean() + 0.3), axis=1))
            capped = np.minimum(np.abs(units), np.sort(np.abs(units), axis=0)[-min(f, 2)])
            measured["peak"] = np.log(norm(capped / (sizes / sizes.mean() + 0.1), 4, axis=1))

        def standard(name, x, core):
            centre = middle(x[core])
            floor = clumping * (FLOORS[name][0] + FLOORS[name][1] * abs(centre))
            spread = np.hypot(1.4826 * middle(abs(x[core] - centre)), floor)
            extra = 4 * np.clip(centre / spread - 1, 0, 1) * (name == "agreement")
            return (x - centre + extra * np.minimum(x, 0)) / spread

        def deviations(core):
            every = measured | against_core(units, core)
            found = {name: standard(name, x, core) for name, x in every.items()}
            for name, power in ("peak", 1), ("kinship", 2):
                found[name] = found.get(name, np.zeros(n)) / clumping**power
            return defaultdict(lambda: np.zeros(n), found)

        def scores(z):
            found = np.zeros(n)
            for i, client in enumerate(ids):
                for name, gain in SIDES:
                    total = 0.95 * self.sums[client, name] + np.clip(z[name][i], -10, 10)
                    past = total / (1 + 0.95 * self.rounds[client] / 2)
                    found[i] = max(found[i], gain * past, gain * 0.6 * z[name][i])
            return found

        def core(e):
            return e <= np.sort(e)[n - f - 1]

        def trust(e, voters):
            return np.clip(2 - 2 * e / max(3.5, 2 * middle(e[voters])), 0, 1)

        def bounded(raw):
            weights = np.minimum(raw * voters / (1.5 * middle(raw[voters])), 1)
            limits = usual_length * np.maximum(3 * weights, 1)
            return weights, units * np.minimum(lengths, limits)[:, None]

        first = scores(deviations(core(scores(defaultdict(lambda: np.zeros(n))))))
        voters = np.ones(n, bool)
        trusted, clipped = trust(first, voters), np.minimum(lengths, 3 * usual_length)
        even = np.minimum.outer(clipped, clipped) / np.maximum.outer(clipped, clipped)
        alike = np.maximum(1 - apart / usual, 0) * even * (1 - np.eye(n))
        for i in sorted(range(n), key=lambda i: (first[i], i), reverse=True):
            if (~voters).sum() < f and (voters & (alike[i] > 0.95) & (first <= first[i])).any():
                voters[i] = False
        shares = np.ones(n)
        for _ in range(3):
            shares /= shares + alike @ (trusted * voters * shares)

        weights, sent = bounded(trusted * shares)
        z = deviations(voters & core(first))
        for _ in range(2):
            rest = [np.average(sent, 0, weights * (np.arange(n) != i)) for i in range(n)]
            agreement = (units * rest).sum(1) / usual_length
            z["agreement"] = standard("agreement", agreement, voters & core(-agreement))
            weights, sent = bounded(trust(scores(z), voters) * shares)
        for i, client in enumerate(ids):
            self.rounds[client] = 0.95 * self.rounds[client] + 1
            for name in FLOORS:
                self.sums[client, name] *= 0.95
                self.sums[client, name] += np.clip(z[name][i], -10, 10)
        step = np.average(sent, 0, weights)
        self.course = step if self.course is None else step + 0.8 * self.course
        return step
