"""Connection set-up through librdmacm, as the connections pile up. The program is in bench/."""

from bench.benchmark import Benchmark, at_least
from bench.benchmarks.extended_verbs import program

BENCHMARKS = [
    Benchmark(
        f"connect-{count}",
        "/s",
        at_least(0.5),
        ours=program(f"{count:,} connections", "connect", count),
        against=program("100 connections", "connect", 100),
    )
    for count in (1000, 10_000)
]
