"""An MPI job on a cluster, for any MPI."""

from tests.middleware.traffic import KINDS, Traffic

NODES = 8
BLOCK = 1024
# all_to_all.c warms up with 20.
ROUNDS = 20 + 1


def check_all_to_all(sandbox, program, flags):
    """A plain mpirun puts one rank on each node, and every block goes through a device."""
    traffic = Traffic(sandbox)
    job = ["mpirun", "-n", NODES, program, BLOCK, 1]
    command = [sandbox.command, "cluster", "--nodes", NODES, *flags, "--", *job]
    # Open MPI warns of a user who has no shell.
    assert sandbox.output(command, SHELL="/bin/sh").startswith("time ")

    ranks = [report for report in traffic.reports() if report["program"] == program.name]
    assert sorted(rank["node"] for rank in ranks) == [f"node{n + 1}" for n in range(NODES)]
    for rank in ranks:
        assert sum(rank[kind]["bytes"] for kind in KINDS) >= ROUNDS * (NODES - 1) * BLOCK
