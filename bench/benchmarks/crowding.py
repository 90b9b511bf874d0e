"""Eight MPI ranks on two CPUs, as on a CI runner."""

import os

from bench.benchmark import Benchmark, Probe, at_most
from bench.programs import named_figure, under_verbena
from tools.launch import BUILD, Command
from tools.mpi import mpirun

RANKS, BLOCK = 8, 1024
EVEN_AS_ROOT = ["env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]


def on_two_cpus(label: str, job: Command) -> Probe:
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    command = [*EVEN_AS_ROOT, "taskset", "--cpu-list", cpus, *job]
    return Probe(label, lambda: named_figure(command, "time"))


def all_to_all(repeats: int) -> Command:
    return [BUILD / "bench/all_to_all", BLOCK, repeats]


def crowded(name: str, repeats: int) -> Benchmark:
    program = all_to_all(repeats)
    ours = mpirun("ucx", RANKS, under_verbena(*program), yielding=False)
    return Benchmark(
        name,
        "us",
        at_most(2.5),
        ours=on_two_cpus("8 busy-polling ranks", ours),
        against=on_two_cpus("shared memory, yielding", mpirun("shared memory", RANKS, program)),
    )


# In the first, each message is its sender's first write to a page of the receiver's buffers.
BENCHMARKS = [crowded("crowded-all-to-all", 2000), crowded("crowded-long-run", 20_000)]
