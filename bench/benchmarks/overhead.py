"""What Verbena costs a program that moves no data."""

import signal
import subprocess
import time
from pathlib import Path
from statistics import median

from bench.benchmark import Benchmark, Probe, at_most
from bench.programs import named_figure, under_verbena
from tools.launch import BUILD, ProgramError, started_pair

SETTLING_SECONDS = 0.2
IDLE_SECONDS = 1


def start_up_milliseconds() -> float:
    command = [str(word) for word in under_verbena("ibv_devices")]

    def once() -> float:
        start = time.perf_counter()
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return (time.perf_counter() - start) * 1e3

    return median(once() for _ in range(20))


def percent_added_to_opening_files() -> float:
    return named_figure(under_verbena(BUILD / "bench/open_files"), "percent")


def cpu_nanoseconds(pid: int) -> int:
    threads = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads)


def idle_cpu_microseconds_per_second() -> float:
    """Stops the client of a ping-pong, so that its server waits on 16 connected QPs."""
    endless = ["stdbuf", "-oL", *under_verbena("ibv_srq_pingpong", "-g", 0, "-e", "-n", 10**9)]
    with started_pair(endless) as (server, client):
        client.wait_for_output("remote address")
        time.sleep(SETTLING_SECONDS)
        client.send_signal(signal.SIGSTOP)
        time.sleep(SETTLING_SECONDS)
        before = cpu_nanoseconds(server.pid)
        time.sleep(IDLE_SECONDS)
        used = cpu_nanoseconds(server.pid) - before
        # A server that had died would use no CPU either.
        if (result := server.kill()).status != -signal.SIGKILL:
            raise ProgramError(result)
    return used / 1e3 / IDLE_SECONDS


BENCHMARKS = [
    Benchmark("start-up", "ms", at_most(5), Probe("run -- ibv_devices", start_up_milliseconds)),
    Benchmark(
        "other-files",
        "%",
        at_most(2),
        Probe("added to 100,000 opens", percent_added_to_opening_files),
    ),
    Benchmark(
        "idle-cpu", "us/s", at_most(0), Probe("16 idle QPs", idle_cpu_microseconds_per_second)
    ),
]
