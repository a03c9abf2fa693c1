"""What the QUBO rules share: their solver options, and the checks on them."""

from collections.abc import Callable
from os import PathLike, fspath
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import numpy as np
from numpy import ndarray
from pydantic import Field, PositiveFloat, field_serializer, field_validator

from fedsiege.core.errors import InputError
from fedsiege.defenses.annealing.model import Problem
from fedsiege.defenses.annealing.naming import AUTO, SWAP, check_solver, solver_name
from fedsiege.defenses.annealing.samplers import Reads, Sampler
from fedsiege.plugins.isolation import once_per_run
from fedsiege.protocol.defense import Selector

T = TypeVar("T")

# Single flips stop once the temperature is far below lambda, so the anneal is spent around it.
_INVERSE_TEMPERATURES = 2.0, 200.0
_TRIAL_SIZE = 4


class QuboRule(Selector):
    """A rule that keeps n - f members by solving QUBOs over their cosine distances."""

    # A slot is left out of copies and pickles, so a connection and its token go nowhere.
    __slots__ = ("opened",)

    compares_pairs = True
    calls: ClassVar[int] = 1
    """The most QUBOs that it solves for one group in a round."""

    solver: Any = Field(AUTO, repr=False)
    """neal, path-integral, tabu, exact, swap, qpu, hybrid, or a dimod.Sampler as package.Class or
    file.py:Name, with any :option=value; auto is neal, and swap per item."""
    penalty: Annotated[float, Field(gt=0, le=1e12)] | Literal["auto", "stiff"] = "auto"
    """The weight on a wrong count: small and safe, m times the largest distance, or a number."""
    polish: bool = True
    """Whether to improve the solver's answers by swaps."""
    reads: Annotated[int, Field(ge=1, le=10_000)] = 10
    """Answers to draw for each problem."""
    sweeps: Annotated[int, Field(ge=1, le=1_000_000)] = 200
    """The length of a simulated anneal."""
    projection: Annotated[int, Field(ge=2, le=4096)] | Literal["none"] = "none"
    """Dimensions to project to before taking cosines, such as 27."""
    budget: Annotated[int, Field(ge=0)] | None = None
    """The most sampler calls in one run. D-Wave's solvers need it."""
    chain_strength: PositiveFloat | None = None
    """On a QPU, as a multiple of the largest coefficient; by default, torque compensation."""

    @field_validator("solver")
    @classmethod
    def _known_solver(cls, solver: Any) -> Any:
        solver = fspath(solver) if isinstance(solver, PathLike) else solver
        check_solver(solver)
        return solver

    @field_serializer("solver")
    def _solver_text(self, solver: Any) -> str:
        return solver if isinstance(solver, str) else solver_name(solver)

    def sampler_for(self, groups: int) -> Sampler | None:
        """The sampler for a round of this many problems, or None for the swap search."""
        if self.solver == SWAP or (self.solver == AUTO and groups > 1):
            return None
        return self.open("solver", lambda: Sampler("neal" if self.solver == AUTO else self.solver))

    def open(self, key: str, make: Callable[[], T]) -> T:
        """What a parameter names. The cells of a sweep share this rule, but not that."""
        if (opened := getattr(self, "opened", None)) is None:
            object.__setattr__(self, "opened", opened := {})
        return once_per_run(self, key, make, opened)

    def draw(self, problem: Problem, sampler: Sampler, seed: int) -> Reads:
        """The sampler's own answers."""
        model, weight = problem.model(self.penalty)
        options: dict[str, object] = {"num_reads": self.reads, "num_sweeps": self.sweeps}
        options["seed"] = seed
        if "num_restarts" in sampler.parameters and "timeout" not in sampler.options:
            # Tabu repeats under a seed only when no clock stops it.
            options |= {"timeout": None, "num_restarts": 0}
        if self.penalty == "auto":
            options["beta_range"] = [beta / weight for beta in _INVERSE_TEMPERATURES]
        return sampler.sample(model, options, self.chain_strength)

    def try_out(self, sampler: Sampler, largest: int) -> None:
        """One call to warm a new sampler up and to test its options, unless calls are counted."""
        if sampler.wants_trial and self.budget is None and largest > 2:
            sampler.wants_trial = False
            # An option may suit the real size alone.
            size = largest if sampler.options else min(largest, _TRIAL_SIZE)
            square = np.triu(np.random.default_rng(0).random((size, size)), 1)
            self.draw(Problem(square + square.T, np.zeros(size), size - 1), sampler, seed=0)

    def check(self, sizes: ndarray, rounds: int) -> None:
        if (sampler := self.sampler_for(len(sizes))) is None:
            return
        largest = int(sizes.max(initial=0))
        sampler.check_size(largest, self.reads)
        # With two members or fewer, nobody can be outvoted and there is nothing to solve.
        self.check_budget(sampler, self.calls * rounds * int(np.count_nonzero(sizes > 2)))
        self.try_out(sampler, largest)

    def check_budget(self, sampler: Sampler, calls: int) -> None:
        if self.budget is None and sampler.paid:
            raise InputError(
                f"solver {sampler.name} is paid for by the call, and this run may make "
                f"{calls:,}; allow that with budget={calls}"
            )
        if self.budget is not None and calls > self.budget:
            raise InputError(
                f"this run may call solver {sampler.name} {calls:,} times, "
                f"and its budget is {self.budget:,}"
            )
