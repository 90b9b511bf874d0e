"""The uDAPL provider: memory per UD peer, and speed beside the stock cma provider's."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from bench.benchmark import REPORTED, Benchmark, Probe, Target, at_least, at_most
from bench.programs import size_text, under_verbena
from tools.dapl import run_dapltest, run_dtest
from tools.launch import BUILD, LOOPBACK, Command, Process

PEERS = 10_000
ROUND_TRIPS = 50_000
STOCK_ENTRY = f'cma u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "{LOOPBACK} 0" ""\n'


@cache
def bytes_per_peer() -> list[float]:
    """One run serves every round: the figures are counts, not timings."""
    # malloc would report the freed blocks in its per-thread caches as being in use.
    uncached = ["env", "GLIBC_TUNABLES=glibc.malloc.tcache_count=0"]
    with Process([*uncached, *under_verbena(BUILD / "bench/dat_peers", PEERS)]) as process:
        return [float(word) for word in process.wait().check().stdout.split()]


def held(label: str, line: int) -> Probe:
    return Probe(label, lambda: bytes_per_peer()[line])


@contextmanager
def pinned_pair(*program: object) -> Iterator[list[Command]]:
    """A server's and a client's command, on a CPU each, with both providers in the registry."""
    cpus = sorted(os.sched_getaffinity(0))
    with tempfile.NamedTemporaryFile("w") as registry:
        registry.write(STOCK_ENTRY)
        registry.flush()
        launcher = ["env", f"DAT_OVERRIDE={registry.name}", "taskset", "--cpu-list"]
        yield [[*launcher, cpu, *under_verbena(*program)] for cpu in (cpus[0], cpus[-1])]


def dtest(provider: str, mode: list[str], size: int, iterations: int, figure: str) -> Probe:
    """`figure` is a pattern for the number to take from the client's output."""

    def measure() -> float:
        flags = ["-P", provider, *mode, "-b", size, "-B", iterations]
        with pinned_pair("dtest", *flags) as (server, client):
            return float(re.findall(figure, run_dtest(server, client)[1].stdout)[-1])

    return Probe(f"dtest -P {provider}, {size_text(size)}", measure)


def send_latency(provider: str) -> Probe:
    """Half a round trip, with both ends in dat_evd_wait."""

    def measure() -> float:
        test = ["-T", "T", "-D", provider, "-s", LOOPBACK, "-i", ROUND_TRIPS]
        test += ["client", "SR", 8, "server", "SR", 8]
        with pinned_pair("stdbuf", "-oL", "dapltest") as (server, client):
            result = run_dapltest([*server, "-T", "S", "-D", provider], [*client, *test])
        return 1e6 / float(re.findall(r"([\d.]+) WQE/Sec", result.stdout)[-1])

    return Probe(f"dapltest -D {provider}, 8 B", measure)


def latency(provider: str) -> Probe:
    return dtest(provider, ["-W"], 8, 30_000, r"latency ([\d.]+) us")


def bandwidth(provider: str) -> Probe:
    return dtest(provider, ["-w", "-u"], 65536, 10_000, r"([\d.]+) MB/sec")


BENCHMARKS = [
    Benchmark("dapl-peers-kept", "B/peer", REPORTED, held("nothing freed", 0)),
    # Beside the verbs AH, the provider has one smaller record that makes its handle checkable.
    Benchmark(
        "dapl-peers-cm-freed", "B/peer", at_most(2), held("after cm_free", 1), held("verbs AH", 3)
    ),
    Benchmark(
        "dapl-peers-both-freed",
        "B/peer",
        Target("under 16", lambda figure: figure < 16),
        held("after both", 2),
    ),
    Benchmark("dapl-latency", "us", at_most(1), latency("verbena"), latency("cma")),
    Benchmark("dapl-send-latency", "us", at_most(1), send_latency("verbena"), send_latency("cma")),
    Benchmark("dapl-bandwidth", "MB/s", at_least(1), bandwidth("verbena"), bandwidth("cma")),
]
