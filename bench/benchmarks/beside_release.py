"""Posting and polling in one thread, beside the released build, which is made from git."""

import subprocess
from functools import cache
from pathlib import Path

from bench.benchmark import Benchmark, Probe, at_least
from bench.benchmarks.extended_verbs import WRITES, program
from bench.programs import with_build
from tools.launch import BUILD, ProgramError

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


def post_and_poll(name: str, api: str) -> Benchmark:
    ours = program(api, "post_rate", api, 1, WRITES)
    released = Probe("the release", lambda: with_build(released_build(), ours).measure())
    return Benchmark(name, "M/s", at_least(1.6), ours, released)


BENCHMARKS = [
    post_and_poll("post-and-poll", "ibv_post_send"),
    post_and_poll("post-api-and-poll", "ibv_wr"),
]
