"""A self-checking Open MPI program, over UCX and over libfabric."""

import re

import pytest

from harness.sandbox import Configuration
from tests.middleware.hosts import NETWORKS, move_to_new_host
from tests.middleware.traffic import KINDS, Traffic
from tools.mpi import TRANSPORTS, mpirun

RANKS = 4
MEMORY_MODES = [Configuration(mode) for mode in ("auto", "copy", "share")]
# What one rank of mpi_check.c passes round the ring, and what it sends to the others and fetches
# in its all-to-alls, puts and gets.
RING_BYTES = 2**25 - 1
BLOCK_BYTES = sum(32**power for power in range(5)) * (RANKS - 1 + 2)


def check_job(sandbox, command_for):
    traffic = Traffic(sandbox)
    result = sandbox.run(command_for(sandbox.build / "tests/middleware/mpi_check")).check()
    passed = re.findall(rf"^rank (\d) of {RANKS} passed as process (\d+)$", result.stdout, re.M)
    assert sorted(int(rank) for rank, _ in passed) == list(range(RANKS)), str(result)
    # When two ranks connect to each other at once, libfabric rejects one of the requests.
    said = re.sub(r"(?m)^verbena: .* REJECTED \(status 28\) .*\n", "", result.stderr)
    assert (len(result.stdout.splitlines()), said) == (RANKS, ""), str(result)

    # A message counts for its sender or, if that fetches it, for its receiver: each rank is both.
    reports = {report["pid"]: report for report in traffic.reports()}
    for _, pid in passed:
        assert sum(reports[int(pid)][kind]["bytes"] for kind in KINDS) >= RING_BYTES + BLOCK_BYTES


@pytest.mark.parametrize("configuration", MEMORY_MODES, ids=str)
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_every_memory_mode(sandbox, transport):
    move_to_new_host(sandbox, NETWORKS["ethernet"])
    check_job(sandbox, lambda program: mpirun(transport, RANKS, sandbox.verbena_run(program)))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_mpirun_under_verbena_with_only_loopback(sandbox, transport):
    move_to_new_host(sandbox, NETWORKS["loopback"])
    check_job(sandbox, lambda program: sandbox.verbena_run(*mpirun(transport, RANKS, [program])))


def test_eight_busy_polling_ranks_finish_an_all_to_all(sandbox):
    move_to_new_host(sandbox, NETWORKS["loopback"])
    rank = sandbox.verbena_run(sandbox.build / "bench/all_to_all", 1024, 100)
    assert sandbox.run(mpirun("ucx", 8, rank, yielding=False)).check().stdout.startswith("time ")
