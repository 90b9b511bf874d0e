"""How the benchmarks run programs, and read the results of the stock ones."""

import os
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path

from bench.benchmark import Probe
from tools.launch import BUILD, Command, Process, run_pair


@dataclass(frozen=True)
class Quantity:
    """One quantity in the terms of both tools."""

    unit: str
    perftest_output: str
    ucx_column: int  # Its "overall" value in ucx_perftest's CSV row.
    ucx_scale: float = 1


LATENCY = Quantity("us", "latency", ucx_column=3)
BANDWIDTH = Quantity("MiB/s", "bandwidth", ucx_column=5)
MESSAGE_RATE = Quantity("M/s", "message_rate", ucx_column=7, ucx_scale=1e-6)


_build = ContextVar("build", default=BUILD)


def with_build(build: Path, probe: Probe) -> Probe:
    """The same programs, under the `verbena` of another build tree."""

    def measure() -> float:
        token = _build.set(build)
        try:
            return probe.measure()
        finally:
            _build.reset(token)

    return Probe("the other build", measure)


def measured_build() -> Path:
    """Ours, or the other one while with_build() measures."""
    return _build.get()


def verbena(*arguments: object) -> list[object]:
    return [measured_build() / "bin/verbena", *arguments]


def under_verbena(*program: object) -> Command:
    """A command line on a fabric that only this runner uses."""
    return verbena("run", "--fabric", f"bench-{os.getpid()}", "--", *program)


def in_mode(memory: str, *program: object) -> Command:
    return ["env", f"VERBENA_MEMORY={memory}", *under_verbena(*program)]


def on_one_cpu(command: Command) -> Command:
    return ["taskset", "--cpu-list", max(os.sched_getaffinity(0)), *command]


def output_of(command: Command) -> str:
    with Process(command) as process:
        return process.wait().check().stdout


def named_figure(command: Command, name: str) -> float:
    """Runs a program that prints lines of NAME VALUE."""
    return float(dict(line.split() for line in output_of(command).splitlines())[name])


def cache_line_round_trip() -> float:
    return named_figure([BUILD / "bench/cache_line"], "round-trip")


def pinned_pair_output(command: Command) -> str:
    """Runs a server and a client on a CPU each, and returns what the client printed."""
    cpus = sorted(os.sched_getaffinity(0))
    server, client = (["taskset", "--cpu-list", cpu, *command] for cpu in (cpus[0], cpus[-1]))
    return run_pair(server, client)[1].stdout


def size_text(size: int) -> str:
    return f"{size // 1024} KiB" if size % 1024 == 0 else f"{size} B"


def perftest_flags(quantity: Quantity, size: int, iterations: int) -> Command:
    # --output gives the mean alone, with more digits than the usual table has.
    return ["-F", "-s", size, "-n", iterations, f"--output={quantity.perftest_output}"]


def perftest(
    tool: str,
    quantity: Quantity,
    size: int,
    iterations: int,
    under: Callable[..., Command] = under_verbena,
) -> Probe:
    def measure() -> float:
        flags = perftest_flags(quantity, size, iterations)
        return float(pinned_pair_output(under(tool, *flags)).split()[-1])

    return Probe(f"{tool}, {size_text(size)}", measure)


def ucx_perftest(
    start: Command, test: str, quantity: Quantity, size: int, iterations: int
) -> float:
    flags = ["-t", test, "-s", size, "-n", iterations, "-f", "-v"]
    output = pinned_pair_output([*start, "ucx_perftest", *flags])
    row = next(line for line in output.splitlines() if line.startswith(f"{iterations},"))
    return float(row.split(",")[quantity.ucx_column]) * quantity.ucx_scale


def ucx_shared_memory(test: str, quantity: Quantity, size: int, iterations: int) -> Probe:
    start = ["env", "UCX_TLS=sm,self"]
    return Probe(f"UCX {test}", lambda: ucx_perftest(start, test, quantity, size, iterations))
