"""Two nodes beside the plain local link, and what a large cluster costs."""

import os
import tempfile
import time

from bench.benchmark import Benchmark, Probe, at_least, at_most
from bench.programs import BANDWIDTH, LATENCY, Quantity, output_of, perftest, perftest_flags
from tools.cluster import pair_on_nodes
from tools.launch import BUILD, Command, reserved_port

VERBENA = BUILD / "bin/verbena"
MANY, FEW = 250, 25


def in_cluster(nodes: int, *rest: object) -> Command:
    return [VERBENA, "cluster", "--nodes", nodes, *rest]


def between_nodes(tool: str, quantity: Quantity, size: int, iterations: int) -> Probe:
    def measure() -> float:
        cpus = sorted(os.sched_getaffinity(0))
        program = [tool, *perftest_flags(quantity, size, iterations)]
        server, client = (["taskset", "--cpu-list", cpu, *program] for cpu in (cpus[0], cpus[-1]))
        with reserved_port() as port:
            pair = pair_on_nodes(VERBENA, port, server, client)
            return float(output_of(in_cluster(2, "--", *pair)).split()[-1])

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
    Benchmark("cluster-start", "s", at_most(2), life(64)),
    Benchmark("cluster-each-node", "ms", at_most(2), *(life(n, 1000 / n) for n in (MANY, FEW))),
    # A node's connections grow with the cluster, so this is the time for one of them.
    Benchmark("cluster-all-to-all", "ns", at_most(2), all_to_all(MANY), all_to_all(FEW)),
]
