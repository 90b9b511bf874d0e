"""What --hostile costs middleware. With it off its layer is absent."""

from collections.abc import Callable

from bench.benchmark import Benchmark, Probe, at_most
from bench.benchmarks.crowding import all_to_all, on_two_cpus
from bench.programs import LATENCY, ucx_perftest, under_verbena
from tools.launch import Command
from tools.mpi import UCX_TRANSPORTS, mpirun

RANKS = 4
# This avoids a bug of UCX's own; see docs/programs.md.
INLINE_REQUESTS = ["env", "UCX_UD_VERBS_TX_MIN_INLINE=256"]


def hostile(*program: object) -> Command:
    command, run, *arguments = under_verbena(*program)
    return [command, run, "--hostile", *arguments]


def mpi(label: str, under: Callable[..., Command]) -> Probe:
    return on_two_cpus(label, mpirun("ucx", RANKS, under(*INLINE_REQUESTS, *all_to_all(5000))))


def tag_stream(label: str, under: Callable[..., Command]) -> Probe:
    start = under(*INLINE_REQUESTS, f"UCX_TLS={UCX_TRANSPORTS}")
    return Probe(label, lambda: ucx_perftest(start, "tag_bw", LATENCY, 8, 500_000))


BENCHMARKS = [
    Benchmark(name, "us", at_most(10), run("--hostile", hostile), run("plain", under_verbena))
    for name, run in [("hostile-all-to-all", mpi), ("hostile-tag-stream", tag_stream)]
]
