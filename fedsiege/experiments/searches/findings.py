"""What an audit and a tuning return. Every field is a plain JSON value."""

from dataclasses import asdict, dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

NO_PROOF = (
    "This is a bound found by search, and no proof: a stronger attack may exist, "
    "so the defense is at best this good."
)


@dataclass(frozen=True)
class Figure:
    """A metric on test data, over fresh seeds. One run stands for them, so one command gives it."""

    metric: str
    value: float
    """That of the median run or, if any diverged or crashed, of that one."""
    seed: int
    status: str
    """`ok`, `diverged` or `crashed`."""
    quality: float
    """HR@10 or accuracy in that run."""
    command: str | None
    """None if an option was an object that no text names."""
    values: list[float]
    """Of every seed, in order."""
    attack: str = "none"
    """As text for `--attack`."""
    error: str = ""
    user_sample: int | None = None
    """How many users that run evaluated, if they were a sample."""
    standard_error: float | None = None
    """Of `value`, from that sample."""

    @property
    def mean(self) -> float:
        return fmean(self.values)


@dataclass(frozen=True)
class Findings:
    """What an audit and a tuning both report."""

    task: str
    defense: str
    metric: str
    seeds: list[int]
    search_seeds: list[int]
    code: str
    runs: int
    """How many cells it took, short ones included."""
    trials: list[dict[str, Any]] = field(repr=False)
    """Each setting that was tried, with its longest run's `rounds` and validation `value`."""

    @property
    def history(self) -> "pd.DataFrame":
        """One row per trial."""
        import pandas as pd

        return pd.DataFrame(self.trials)

    def summary(self) -> dict[str, Any]:
        """What `--json` prints."""
        return asdict(self)


@dataclass(frozen=True)
class Audit(Findings):
    """What `audit` found."""

    goal: str
    knows: list[str]
    scope: str | None
    malicious: float
    clean: float
    """The metric with no attack and no defense."""
    no_attack: float
    """With the defense, told the attackers' share, and no attack."""
    worst: Figure
    """The most harmful attack, on fresh seeds and test data."""
    kept: float
    """Worst over clean: of quality, or of the share of users or images that the attack missed."""
    broken: bool
    """Whether it kept half or less, or any attack made it diverge or crash."""
    stopped_early: bool
    screened: int
    applicable: int
    """How many settings the whole screen has."""
    config: dict[str, Any] = field(repr=False)
    """Every option of the audited run, but for its attack."""
    baselines: dict[str, Figure] = field(repr=False)
    finalists: list[Figure] = field(repr=False)
    """The best few attacks, on fresh seeds and test data."""
    breakdowns: list[dict[str, Any]] = field(repr=False)
    """The runs of the search that diverged or crashed."""
    skipped: dict[str, str] = field(repr=False)
    """Each attack that could not run in this setting, with the reason."""
    curve: list[dict[str, Any]] = field(repr=False)
    """The worst attack at other shares, on its reported seed, with and without the defense."""
    note: str = field(default=NO_PROOF, repr=False)
    files: list[str] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Tuning(Findings):
    """What `tune` chose."""

    best: dict[str, Any]
    """The options to give a run."""
    varied: list[str]
    before: list[Figure]
    """With the user's own setting: no attack, then each attack."""
    after: list[Figure]
    """The same, with the chosen setting."""
    files: list[str] = field(default_factory=list, repr=False)
