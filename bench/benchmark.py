"""What a benchmark is, and how its rounds become one figure."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Probe:
    """Something to measure. Each call of `measure` is one run."""

    label: str
    measure: Callable[[], float]


@dataclass(frozen=True)
class Target:
    words: str
    is_met_by: Callable[[float], bool]


REPORTED = Target("", lambda _: True)


def at_most(limit: float) -> Target:
    return Target(f"at most {limit:g}", lambda figure: figure <= limit)


def at_least(limit: float) -> Target:
    return Target(f"at least {limit:g}", lambda figure: figure >= limit)


@dataclass(frozen=True)
class Outcome:
    ours: float
    against: float | None
    # One for each round: our value, or its ratio to the other's if there is another.
    figures: list[float]

    @property
    def figure(self) -> float:
        return median(self.figures)


@dataclass(frozen=True)
class Benchmark:
    """The target applies to ours divided by `against`, or to ours alone without one."""

    name: str
    unit: str
    target: Target
    ours: Probe
    against: Probe | None = None

    def run(self, rounds: int) -> Outcome:
        if self.against is None:
            values = [self.ours.measure() for _ in range(rounds)]
            return Outcome(median(values), None, values)

        # Speed drifts with where the host places our CPUs, so only neighbouring runs compare.
        # Taking turns to go first cancels a steady drift.
        ours: list[float] = []
        theirs: list[float] = []
        turns = [(self.ours, ours), (self.against, theirs)]
        for _ in range(rounds):
            for probe, results in turns:
                results.append(probe.measure())
            turns.reverse()
        ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
        return Outcome(median(ours), median(theirs), ratios)
