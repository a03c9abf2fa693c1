"""A whole round with each defense, scope and attack, in `mean` rounds timed just after."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.harness import Row, ratio
from benchmarks.rounds import ML_100K, UNDER_O_D, next_round_seconds, start
from fedsiege.core.errors import UnsupportedError
from fedsiege.experiments.config import make_config
from fedsiege.experiments.simulation import Simulation
from fedsiege.protocol.catalogues import ATTACKS, DEFENSES
from fedsiege.protocol.defense import Transform

# Method -> the rounds after which it does all of its work.
WARM_UP = {"fldetector": 20, "pieck-defense": 2, "poisonfrs": 50}


def _rec(**options: object) -> Simulation:
    return start(ML_100K, rounds=10**5, **options)


def _image(**options: object) -> Simulation:
    fixed = {"dataset": "mnist", "clients": 50, "rounds": 10**5, "eval_every": 10**6}
    return Simulation(make_config("image", fixed | options))


def _cost(name: str, begin: Callable[[], Simulation], mean: Simulation) -> str | None:
    try:
        run = begin()
    except UnsupportedError:
        return None
    for _ in range(WARM_UP.get(name, 1)):
        run.step()
    return ratio(next_round_seconds(run, 0.1), next_round_seconds(mean, 0.04))


def measure() -> Iterator[Row]:
    clean, attacked, image = _rec(), _rec(**UNDER_O_D), _image()
    for run in clean, attacked, image:
        run.step()

    for name in DEFENSES.names():
        chain = f"{name}+mean" if issubclass(DEFENSES.find(name), Transform) else name
        told = partial(_rec, defense=chain, assumed_malicious=0.05)
        cells = {
            "Defense": f"`{chain}`",
            "Default scope": _cost(name, told, clean),
            "Under attack": _cost(name, partial(told, **UNDER_O_D), attacked),
            "Per client": _cost(name, partial(told, scope="client"), clean),
            "Image": _cost(name, partial(_image, defense=chain, assumed_malicious=0.2), image),
        }
        yield Row("speed-defenses", cells)

    for name in ATTACKS.names():
        # The mean would diverge at once, and a run that has ended cannot be timed.
        attack = {"attack": name} | ({"defense": "norm"} if name == "non-finite" else {})
        cells = {
            "Attack": f"`{name}`",
            "Recommender": _cost(name, partial(_rec, **attack), clean),
            "Image": _cost(name, partial(_image, **attack), image),
        }
        yield Row("speed-attacks", cells)
