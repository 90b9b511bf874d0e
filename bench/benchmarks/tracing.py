"""What --trace costs. With it off its layer is absent."""

import os

from bench.benchmark import Benchmark, at_most
from bench.benchmarks.checks_and_faults import RUNS, variant
from bench.programs import LATENCY, cache_line_round_trip, perftest, under_verbena
from tools.launch import Command


def traced(*program: object) -> Command:
    """The ring has its default size, but the trace is written nowhere."""
    command, run, *arguments = under_verbena(*program)
    return [command, run, "--trace", os.devnull, *arguments]


BENCHMARKS = [
    Benchmark(
        f"trace-{run}",
        LATENCY.unit,
        at_most(2),
        ours=variant("--trace", run, traced),
        against=perftest(*RUNS[run]),
        floor=cache_line_round_trip,
    )
    for run in ("send", "write")
]
