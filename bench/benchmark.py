"""What a benchmark is, and how its rounds become one figure."""

from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

# A cache line's round trip, in nanoseconds, between CPUs that share no cache is longer than this.
FARTHEST_NEAR = 200
LARGEST_DRIFT = 1.5
ATTEMPTS_FOR_A_ROUND = 3


class RestlessHostError(Exception):
    pass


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
class Round:
    ours: float
    theirs: float
    floor: float | None

    @property
    def place(self) -> str:
        return "" if self.floor is None else "near" if self.floor <= FARTHEST_NEAR else "far"


@dataclass(frozen=True)
class Outcome:
    ours: float
    against: float | None
    # One for each round: our value, or its ratio to the other's if there is another.
    figures: list[float]
    # For a benchmark that depends on where the CPUs are: "near" or "far", and each round's floor.
    place: str = ""
    floors: list[float] = field(default_factory=list)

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
    # The nanoseconds that a cache line takes there and back, if the figures depend on that.
    floor: Callable[[], float] | None = field(default=None, kw_only=True)

    def run(self, rounds: int) -> list[Outcome]:
        """One outcome; or, with a floor, one for each place that the CPUs were in."""
        if self.against is None:
            values = [self.ours.measure() for _ in range(rounds)]
            return [Outcome(median(values), None, values)]

        # Speed drifts with where the host places our CPUs, so only neighbouring runs compare.
        # Taking turns to go first cancels a steady drift.
        kept: list[Round] = []
        for attempt in range(ATTEMPTS_FOR_A_ROUND * rounds):
            if len(kept) < rounds and (each := self._round(self.against, attempt % 2 == 0)):
                kept.append(each)
        if not kept:
            raise RestlessHostError("the host moved the CPUs during every round")
        places = sorted({each.place for each in kept}, reverse=True)
        return [_outcome([each for each in kept if each.place == place]) for place in places]

    def _round(self, against: Probe, ours_first: bool) -> Round | None:
        """None if the floor changed meanwhile."""
        floors = [self.floor()] if self.floor else []
        values = []
        for probe in (self.ours, against) if ours_first else (against, self.ours):
            values.append(probe.measure())
            floors += [self.floor()] if self.floor else []
        ours, theirs = values if ours_first else reversed(values)
        if floors and max(floors) > LARGEST_DRIFT * min(floors):
            return None
        return Round(ours, theirs, median(floors) if floors else None)


def _outcome(rounds: list[Round]) -> Outcome:
    return Outcome(
        median(each.ours for each in rounds),
        median(each.theirs for each in rounds),
        [each.ours / each.theirs for each in rounds],
        rounds[0].place,
        [each.floor for each in rounds if each.floor is not None],
    )
