"""What sharing pages costs a short registration and a fork, and gains a threaded program."""

from bench.benchmark import Benchmark, Probe, at_least, at_most
from bench.programs import in_mode, named_figure, on_one_cpu
from tools.launch import BUILD

MIB = 2**20
REGISTRATIONS = 10_000
WRITES = 100_000


def register_once(mode: str, written: int) -> Probe:
    command = on_one_cpu(in_mode(mode, BUILD / "bench/register_once", MIB, REGISTRATIONS, written))
    return Probe(f"--memory {mode}", lambda: named_figure(command, "round"))


def threaded(mode: str, figure: str) -> Probe:
    command = in_mode(mode, BUILD / "bench/threaded_write", WRITES)
    return Probe(f"--memory {mode}", lambda: named_figure(command, figure))


def fork_registered(label: str, figure: str) -> Probe:
    command = in_mode("auto", BUILD / "bench/fork_registered", 1024 * MIB)
    return Probe(label, lambda: named_figure(command, figure))


BENCHMARKS = [
    Benchmark(
        "fork-registered",
        "ms",
        at_most(1.5),
        fork_registered("fork", "fork"),
        fork_registered("one copy", "copy"),
    ),
    *(
        Benchmark(name, "us", at_most(1.5), *(register_once(m, written) for m in ("auto", "copy")))
        for name, written in [("register-write-all", MIB), ("register-write-8", 8)]
    ),
    *(
        Benchmark(
            f"threads-{figure}", unit, target, *(threaded(m, figure) for m in ("auto", "share"))
        )
        for figure, unit, target in [
            ("latency", "us", at_most(3)),
            ("bandwidth", "MiB/s", at_least(0.6)),
        ]
    ),
]
