"""Eight MPI ranks on two CPUs, as on a CI runner."""

import os

from bench.benchmark import Benchmark, Probe, at_most
from bench.programs import named_figure, under_verbena
from tools.launch import BUILD, Command
from tools.mpi import mpirun

RANKS, BLOCK, REPEATS = 8, 1024, 2000
PROGRAM = [BUILD / "bench/all_to_all", BLOCK, REPEATS]
EVEN_AS_ROOT = ["env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"]


def on_two_cpus(label: str, job: Command) -> Probe:
    cpus = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    command = [*EVEN_AS_ROOT, "taskset", "--cpu-list", cpus, *job]
    return Probe(label, lambda: named_figure(command, "time"))


BENCHMARKS = [
    Benchmark(
        "crowded-all-to-all",
        "us",
        at_most(2.5),
        ours=on_two_cpus(
            "8 busy-polling ranks", mpirun("ucx", RANKS, under_verbena(*PROGRAM), yielding=False)
        ),
        against=on_two_cpus("shared memory, yielding", mpirun("shared memory", RANKS, PROGRAM)),
    )
]
