"""Two nodes beside the plain local link, and what a large cluster costs."""

import os
import tempfile
import time
from dataclasses import replace

from bench.benchmark import Benchmark, Probe, Target, at_least, at_most
from bench.programs import (
    BANDWIDTH,
    LATENCY,
    Quantity,
    measured_build,
    output_of,
    perftest,
    perftest_flags,
    verbena,
)
from tools.cluster import pair_on_nodes
from tools.launch import BUILD, Command, reserved_port

MANY, FEW = 250, 25


def in_cluster(nodes: int, *rest: object) -> Command:
    return verbena("cluster", "--nodes", nodes, *rest)


def between_nodes(
    tool: str, quantity: Quantity, size: int, iterations: int, *flags: object
) -> Probe:
    def measure() -> float:
        cpus = sorted(os.sched_getaffinity(0))
        program = [tool, *perftest_flags(quantity, size, iterations)]
        server, client = (["taskset", "--cpu-list", cpu, *program] for cpu in (cpus[0], cpus[-1]))
        with reserved_port() as port:
            pair = pair_on_nodes(measured_build() / "bin/verbena", port, server, client)
            return float(output_of(in_cluster(2, *flags, "--", *pair)).split()[-1])

    return Probe("two nodes", measure)


def life(nodes: int, scale: float = 1) -> Probe:
    """From the command's start to its end, with a device opened on every node."""

    def measure() -> float:
        start = time.monotonic()
        output_of(in_cluster(nodes, "--each", "--", "ibv_devinfo"))
        return (time.monotonic() - start) * scale

    return Probe(f"{nodes} nodes", measure)


def all_to_all(nodes: int) -> Probe:
    def measure() -> float:
        with tempfile.TemporaryDirectory() as directory:
            program = [BUILD / "bench/scale_nodes", f"{directory}/meeting"]
            return float(output_of(in_cluster(nodes, "--each", "--", *program)).split()[-1])

    return Probe(f"{nodes} nodes", measure)


def on_path(
    name: str, rule: str, asked: float, tool: str, quantity: Quantity, size: int
) -> Benchmark:
    """What perftest measures, over what the rule asks for."""
    ours = between_nodes(tool, quantity, size, 10_000, "--fault", rule)
    within_a_tenth = Target("0.9x to 1.1", lambda figure: 0.9 <= figure <= 1.1)
    return Benchmark(
        name, quantity.unit, within_a_tenth, replace(ours, label=tool), Probe(rule, lambda: asked)
    )


COMPARISONS = [
    ("cluster-write-latency", at_most(1.1), "ib_write_lat", LATENCY, 8, 500_000),
    ("cluster-send-latency", at_most(1.1), "ib_send_lat", LATENCY, 8, 500_000),
    ("cluster-write-bandwidth", at_least(0.9), "ib_write_bw", BANDWIDTH, 64 * 1024, 200_000),
]

BENCHMARKS = [
    *(
        Benchmark(
            name,
            quantity.unit,
            target,
            ours=between_nodes(tool, quantity, size, iterations),
            against=perftest(tool, quantity, size, iterations),
        )
        for name, target, tool, quantity, size, iterations in COMPARISONS
    ),
    on_path("path-latency", "latency:us=100", 100, "ib_send_lat", LATENCY, 8),
    on_path(
        "path-bandwidth", "bandwidth:gbps=10", 10e9 / 8 / 2**20, "ib_write_bw", BANDWIDTH, 65536
    ),
    Benchmark("cluster-start", "s", at_most(2), life(64)),
    Benchmark("cluster-each-node", "ms", at_most(2), *(life(n, 1000 / n) for n in (MANY, FEW))),
    # A node's connections grow with the cluster, so this is the time for one of them.
    Benchmark("cluster-all-to-all", "ns", at_most(2), all_to_all(MANY), all_to_all(FEW)),
]
