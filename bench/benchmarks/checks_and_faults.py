"""What --check costs, and what being able to inject faults costs a run that has none."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from bench.benchmark import Benchmark, Probe, at_least, at_most
from bench.programs import LATENCY, MESSAGE_RATE, cache_line_round_trip, perftest, under_verbena
from tools.launch import BUILD, Command, Process

SMALL = 8
# Inline bytes are copied by the post, so only a larger message has its buffer watched.
NOT_INLINE = 512
BUILD_SECONDS = 900
RUNS = {
    "send": ("ib_send_lat", LATENCY, SMALL, 500_000),
    "write": ("ib_write_lat", LATENCY, SMALL, 500_000),
    "watched": ("ib_send_lat", LATENCY, NOT_INLINE, 500_000),
    "rate": ("ib_write_bw", MESSAGE_RATE, SMALL, 5_000_000),
}


def checked(*program: object) -> Command:
    return ["env", "VERBENA_CHECK=1", *under_verbena(*program)]


def off_the_heap(under: Callable[..., Command]) -> Callable[..., Command]:
    """Makes malloc map every block, so that --check has to ask the kernel about the buffers."""
    return lambda *program: ["env", "MALLOC_MMAP_THRESHOLD_=0", *under(*program)]


@cache
def build_without_faults() -> Path:
    """With --check off its layer is absent, but that of faults waits for `verbena fault`."""
    tree = BUILD / "without-faults"
    steps: list[Command] = [
        ["cmake", "-S", BUILD.parent, "-B", tree, "-DCMAKE_C_FLAGS=-DVB_HAS_FAULTS=0"],
        ["cmake", "--build", tree, "-j", len(os.sched_getaffinity(0)), "--target", "product"],
    ]
    for step in steps:
        with Process(step) as process:
            process.wait(BUILD_SECONDS).check()
    return tree


def without_faults(*program: object) -> Command:
    _, *arguments = under_verbena(*program)
    return [build_without_faults() / "bin/verbena", *arguments]


def variant(label: str, run: str, under: Callable[..., Command]) -> Probe:
    return replace(perftest(*RUNS[run], under=under), label=label)


BENCHMARKS = [
    *(
        Benchmark(
            f"check-{run}",
            LATENCY.unit,
            at_most(3),
            ours=variant("--check", run, checked),
            against=perftest(*RUNS[run]),
            floor=cache_line_round_trip,
        )
        for run in ("send", "write", "watched")
    ),
    Benchmark(
        "check-mapped",
        LATENCY.unit,
        at_most(3),
        ours=variant("--check", "watched", off_the_heap(checked)),
        against=perftest(*RUNS["watched"], under=off_the_heap(under_verbena)),
        floor=cache_line_round_trip,
    ),
    *(
        Benchmark(
            f"no-faults-{run}",
            RUNS[run][1].unit,
            target,
            ours=perftest(*RUNS[run]),
            against=variant("compiled out", run, without_faults),
            floor=cache_line_round_trip,
        )
        for run, target in [("send", at_most(1.05)), ("rate", at_least(0.95))]
    ),
]
