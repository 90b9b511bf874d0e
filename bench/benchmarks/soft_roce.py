"""Beside Soft-RoCE, on a machine that has it."""

from dataclasses import replace
from pathlib import Path

from bench.benchmark import Benchmark, at_least, at_most
from bench.programs import BANDWIDTH, LATENCY, perftest
from tools.launch import Command

DEVICES = sorted(Path("/sys/class/infiniband").glob("rxe*"))


def on_soft_roce(tool: object, *flags: object) -> Command:
    return [tool, "-d", DEVICES[0].name, *flags]


BENCHMARKS = [
    Benchmark(
        name,
        quantity.unit,
        target,
        ours=perftest(tool, quantity, size, 20 * iterations),
        against=replace(
            perftest(tool, quantity, size, iterations, on_soft_roce), label="Soft-RoCE"
        ),
    )
    for name, tool, quantity, size, iterations, target in [
        ("soft-roce-latency", "ib_send_lat", LATENCY, 8, 2000, at_most(0.1)),
        ("soft-roce-bandwidth", "ib_write_bw", BANDWIDTH, 64 * 1024, 500, at_least(10)),
    ]
    if DEVICES
]
