"""Whole commands in new processes, with the kernels already compiled unless a case says not."""

import os
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from benchmarks.harness import Row, figure, python, settled
from benchmarks.rounds import ML_100K

_RUN = f"import fedsiege; fedsiege.run(dataset='{ML_100K}', attack='spattack-o-d')"
_COMMANDS = (
    *("--help", "rec --help", "list", f"rec --dataset {ML_100K} --attack spattack-o-d", "image"),
    *(f"tail --dataset {ML_100K} --attack spattack-o-d", "demo"),
)


def measure() -> Iterator[Row]:
    cases = {"`import torch` alone": ("-c", "import torch")}
    cases |= {f"`fedsiege {words}`": ("-m", "fedsiege", *words.split()) for words in _COMMANDS}
    cases["that `rec` run from Python"] = "-c", _RUN
    with TemporaryDirectory() as folder:
        for case, arguments in cases.items():
            # The first run may compile, so the better of two counts.
            def run(arguments=arguments) -> float:
                return python(*arguments, cwd=folder)[0]

            seconds = min(run(), settled(run, 0.5))
            yield Row("speed-commands", {"Command": case, "Time (s)": figure(seconds)})
        cold = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/cold"}
        seconds, _ = python("-m", "fedsiege", "demo", cwd=folder, env=cold)
        case = "`fedsiege demo`, compiling its kernels"
        yield Row("speed-commands", {"Command": case, "Time (s)": figure(seconds)})
