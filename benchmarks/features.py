"""Whole jobs through the command line and through Python, on a small and a large synthetic input.

A command is a new process. A Python call follows one on other data, so its imports are done.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import fedsiege
from benchmarks import inputs
from benchmarks.harness import ROOT, Row, figure, python, stopwatch
from benchmarks.inputs import LARGE, SMALL, Size


class Job(NamedTuple):
    """The same work as a command's words, and as a call."""

    words: list[object]
    call: Callable[[], object]


def _job(verb: str, task: str, **options: object) -> Job:
    """`out=` names a folder, under which each interface gets a new one."""

    def given() -> dict[str, object]:
        return options | ({"out": mkdtemp(dir=options["out"])} if "out" in options else {})

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in given().items()]
    call = partial(getattr(fedsiege, verb), task, progress=False, **given())
    return Job([task, *flags] if verb == "run" else [verb, task, *flags], call)


def _recommend(saved: Path, user: str) -> list[str]:
    return fedsiege.load(saved).recommend(user)


def jobs(size: Size, folder: Path) -> Iterator[tuple[str, Job]]:
    data = {"dataset": size.synthetic, "rounds": 5}
    rec = partial(_job, "run", "rec", **data)
    yield "`mf`, for comparison", rec()
    yield "`ncf`", rec(model="ncf")
    yield "`pfedrec`", rec(model="pfedrec")
    yield "Your own recommender", rec(model=f"{ROOT}/examples/own_recommender.py:LightGCN")
    yield "Adam on the server", rec(server_optimizer="adam", rate_schedule="cosine")
    yield "A tenth taking part", rec(participation=0.1, sampling="uniform")
    yield "Privacy, with epsilon", rec(participation=0.1, client_clip=1, noise_multiplier=1.3)
    yield "Saving a run", rec(out=folder)

    user = fedsiege.run(out=folder / "saved", **data).model.user_ids[7]
    words = ["recommend", user, "--saved", folder / "saved"]
    yield "Recommending from it", Job(words, partial(_recommend, folder / "saved", user))

    search = data | {"trials": 3, "seeds": 1, "jobs": 0, "out": folder}
    yield "`audit`", _job("audit", "rec", defense="median", **search)
    yield "`tune`", _job("tune", "rec", defense="norm", **search)

    swept = inputs.sweep(size, folder)
    words = ["report", swept, "--out", folder / "page"]
    yield "`report`, with significance tests", Job(words, partial(fedsiege.report, swept))

    for name, path in inputs.interaction_files(size, folder).items():
        yield f"Reading {name}", rec(dataset=path, rounds=1)
    image = partial(_job, "run", "image", clients=size.clients)
    yield "Reading a folder of images", image(dataset=inputs.image_folder(size, folder), rounds=1)
    backdoor = {"attack": "neurotoxin", "defense": "rlr", "rounds": 5}
    yield "A backdoor", image(dataset=inputs.image_arrays(size, folder), **backdoor)


def measure() -> Iterator[Row]:
    with TemporaryDirectory() as folder:
        sizes = SMALL._replace(seed=1), SMALL, LARGE
        every = (jobs(size, Path(mkdtemp(dir=folder))) for size in sizes)
        for (name, warm_up), (_, small), (_, large) in zip(*every, strict=True):
            warm_up.call()
            cells = {"Job": name}
            for size, job in ("Small", small), ("Large", large):
                cells[f"{size}, command (s)"] = figure(python("-m", "fedsiege", *job.words)[0])
                cells[f"{size}, Python (s)"] = figure(stopwatch(job.call))
            yield Row("speed-features", cells)
