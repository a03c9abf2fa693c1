"""The QUBO's solvers on real MNIST rounds, beside a long anneal of the stiff-penalty model.

A gap is the energy above the best that any solver found, as a share of a random subset's.
Times are CPU times for the first problem, after the solves that warm it up.
"""

from collections.abc import Callable, Iterator
from statistics import fmean
from time import process_time
from typing import NamedTuple

import numpy as np

from benchmarks.harness import Row, ms
from fedsiege.defenses.annealing.model import Problem
from fedsiege.defenses.annealing.solving import Solution, solve
from fedsiege.experiments.config import make_config
from fedsiege.experiments.simulation import Simulation
from fedsiege.protocol.catalogues import DEFENSES
from fedsiege.protocol.server import Server
from fedsiege.updates.pairs import Pairs
from fedsiege.updates.rows import Updates

CLIENTS = 15, 50, 100, 200
ATTACKS = "alie", "lie", "sparse-lie"
SOLVERS = {
    "`neal`": "solver=neal",
    "stiff": "solver=neal,penalty=stiff,reads=100,sweeps=1000",
    "`path-integral`": "solver=path-integral",
    "`tabu`": "solver=tabu",
    "random": "solver=dimod.RandomSampler",
    "`swap`": "solver=swap",
    "`exact`": "solver=exact",
}


class Case(NamedTuple):
    updates: Updates
    problem: Problem
    honest: np.ndarray


class Trial(NamedTuple):
    repaired: list[Solution]
    polished: list[Solution]
    raw_seconds: float | None
    seconds: float


def _case(clients: int, attack: str) -> Case:
    """The third round's problem, with 20% attackers."""
    options = {"dataset": "mnist", "clients": clients, "attack": attack, "defense": "multikrum"}
    simulation = Simulation(make_config("image", options))
    updates = [simulation.step() for _ in range(3)][-1].received
    honest = np.isin(updates.clients, simulation.track.roster.honest)
    squares: list[np.ndarray] = []
    Pairs(updates, "cosine").each_matrix(lambda *found: squares.append(found[2]), np.ones(1, bool))
    couplings = -squares[0].astype(np.float64)
    return Case(updates, Problem(couplings, np.zeros(clients), int(honest.sum())), honest)


def _cpu_seconds(work: Callable[[], object]) -> float:
    """The mean of as many calls as fit in a twentieth of a second."""
    began, calls = process_time(), 0
    while not calls or process_time() - began < 0.05:
        work()
        calls += 1
    return (process_time() - began) / calls


def _trial(options: str, cases: list[Case]) -> Trial:
    rule, rough = DEFENSES.build(f"qubo:{options}"), DEFENSES.build(f"qubo:{options},polish=false")
    sampler, problems = rule.sampler_for(groups=1), [case.problem for case in cases]
    repaired, polished = (
        [solve(problem, each, sampler, seed) for seed, problem in enumerate(problems)]
        for each in (rough, rule)
    )
    raw = sampler and _cpu_seconds(lambda: rule.draw(problems[0], sampler, 0))
    seconds = _cpu_seconds(lambda: solve(problems[0], rule, sampler, 0))
    return Trial(repaired, polished, raw, seconds)


def _gap(problem: Problem, energy: float, best: float) -> float:
    size, keep = len(problem.biases), problem.keep
    random = problem.couplings.sum() / 2 * keep * (keep - 1) / (size * (size - 1))
    return max(energy - best, 0) / (random - best)


def _quality(cases: list[Case], trial: Trial, best: list[float]) -> dict[str, object]:
    def gap(energies: list[float]) -> str:
        return f"{100 * fmean(map(_gap, [case.problem for case in cases], energies, best)):.1f}"

    def detection(solutions: list[Solution]) -> str:
        right = [solution.kept for solution in solutions] == np.array([c.honest for c in cases])
        return f"{100 * right.mean():.1f}"

    return {
        "Raw feasible, %": round(100 * fmean(s.raw_feasible for s in trial.polished)),
        "Raw gap, %": gap([s.raw_energy for s in trial.polished]),
        "Raw time, ms": ms(trial.raw_seconds) if trial.raw_seconds else None,
        "Repaired gap, %": gap([s.energy for s in trial.repaired]),
        "Repaired detection, %": detection(trial.repaired),
        "Polished gap, %": gap([s.energy for s in trial.polished]),
        "Polished detection, %": detection(trial.polished),
        "Polished time, ms": ms(trial.seconds),
    }


def _rows(clients: int) -> Iterator[Row]:
    cases = [_case(clients, attack) for attack in ATTACKS]
    names = [name for name in SOLVERS if name != "`exact`" or clients <= 20]
    trials = {name: _trial(SOLVERS[name], cases) for name in names}
    best = np.min([[s.energy for s in trial.polished] for trial in trials.values()], 0).tolist()
    for name, trial in trials.items():
        yield Row(
            "annealing-solvers", {"Clients": clients, "Solver": name} | _quality(cases, trial, best)
        )
    server, updates, f = Server.build("qubo"), cases[0].updates, clients - cases[0].problem.keep
    server.aggregate(updates, f)
    seconds = _cpu_seconds(lambda: server.aggregate(updates, f))
    yield Row(
        "annealing-solvers",
        {"Clients": clients, "Solver": "all of `qubo`", "Polished time, ms": ms(seconds)},
    )


def measure() -> Iterator[Row]:
    for clients in CLIENTS:
        yield from _rows(clients)
