"""Posting and polling, and a shared socket, beside the released build, which is made from git."""

import subprocess
from functools import cache
from pathlib import Path

from bench.benchmark import REPORTED, Benchmark, Probe, at_least
from bench.benchmarks.extended_verbs import WRITES, program
from bench.programs import LATENCY, perftest, under_verbena, with_build
from tools.launch import BUILD, Command, ProgramError

RELEASE = "c107ddd"
REPOSITORY = Path(__file__).parents[2]


@cache
def released_build() -> Path:
    source = BUILD / f"release-{RELEASE}"
    source.mkdir(exist_ok=True)
    script = f'git archive {RELEASE} | tar -x -C "$0" && make -C "$0" product'
    made = subprocess.run(
        ["sh", "-c", script, source], cwd=REPOSITORY, capture_output=True, text=True, check=False
    )
    if made.returncode:
        raise ProgramError(f"cannot build the release, which needs git's history:\n{made.stderr}")
    return source / "build"


def on_the_release(ours: Probe) -> Probe:
    return Probe("the release", lambda: with_build(released_build(), ours).measure())


def post_and_poll(name: str, api: str) -> Benchmark:
    ours = program(api, "post_rate", api, 1, WRITES)
    return Benchmark(name, "M/s", at_least(1.6), ours, on_the_release(ours))


def on_the_wire(*program: object) -> Command:
    return ["env", "VERBENA_LINK=wire", *under_verbena(*program)]


def shared_socket() -> Benchmark:
    """The target of a READ does not poll, so its process would have to be woken."""
    ours = perftest("ib_read_lat", LATENCY, 8, 20_000, on_the_wire)
    return Benchmark("wire-shared-socket", LATENCY.unit, REPORTED, ours, on_the_release(ours))


BENCHMARKS = [
    post_and_poll("post-and-poll", "ibv_post_send"),
    post_and_poll("post-api-and-poll", "ibv_wr"),
    shared_socket(),
]
