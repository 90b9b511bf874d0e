"""Stock programs pass on a hostile card. `make hostile` sets HOSTILE_SEEDS to try more seeds."""

import os

import pytest

from harness.cm import rping_pair
from tests.dat import test_stock_dapl as dapl
from tests.middleware import test_libfabric as libfabric
from tests.middleware import test_mpi as mpi
from tests.middleware.ucx import check_perftest
from tools.launch import LOOPBACK

SEEDS = range(1, int(os.environ.get("HOSTILE_SEEDS", "1")) + 1)


@pytest.fixture(autouse=True, params=SEEDS, ids="seed{}".format)
def _hostile(request, sandbox):
    sandbox.environment.update(VERBENA_HOSTILE="all", VERBENA_SEED=request.param)
    # UCX reuses a connection request's buffer too early, unless it is inline; see docs/programs.md.
    sandbox.environment["UCX_UD_VERBS_TX_MIN_INLINE"] = "256"


@pytest.mark.parametrize(
    "command",
    [
        "ib_send_bw",
        "ib_send_lat",
        "ib_send_lat -c UD",
        "ib_write_lat",
        "ib_write_bw -q 2",
        "ib_read_bw",
        "ib_atomic_bw",
    ],
)
def test_perftest(sandbox, command):
    _, client = sandbox.run_pair(*command.split(), "-F", "-n", 200)
    assert " 200 " in client.stdout or " 400 " in client.stdout, str(client)


@pytest.mark.parametrize("program", ["rc", "rc -e", "uc", "ud", "srq", "xsrq"])
def test_pingpong(sandbox, program):
    kind, *flags = program.split()
    for side in sandbox.run_pair(f"ibv_{kind}_pingpong", "-g", 0, "-n", 100, *flags):
        assert kind == "xsrq" or "100 iters" in side.stdout


def test_rping(sandbox):
    rping_pair(sandbox, LOOPBACK)


@pytest.mark.parametrize("run", ["rc-tag_lat", "rc-tag_bw", "rc-ucp_fadd", "ud-tag_bw"])
def test_ucx(sandbox, run):
    check_perftest(sandbox, "ucx_perftest", run)


@pytest.mark.parametrize("endpoint", libfabric.SIZES)
def test_libfabric(sandbox, endpoint):
    libfabric.test_pingpong(sandbox, endpoint, "loopback")


@pytest.mark.parametrize("transport", mpi.TRANSPORTS)
def test_open_mpi(sandbox, transport):
    mpi.test_mpirun_under_verbena_with_only_loopback(sandbox, transport)


def test_dtest(sandbox):
    dapl.test_dtest(sandbox, "")


def test_dtestx(sandbox):
    dapl.test_dtestx_with_atomics_and_counters(sandbox)


def test_dapltest(sandbox):
    operations = "client SR 256 server SR 256 client RW 4096 server RR 4096"
    dapl.test_dapltest(sandbox, f"T -i 20 -V {operations}", "Total RDMA Read")
