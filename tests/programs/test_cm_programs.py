"""Stock programs that connect through librdmacm, over loopback."""

import re

import pytest

from harness.cm import rping_pair, run_cm_pair
from harness.sandbox import DEFAULT, Configuration
from tests.programs.test_perftest import RESULT_ROW
from tools.dapl import dapltest_finished
from tools.launch import LOOPBACK, finish_pair, reserved_port

EXTREMES = [DEFAULT, Configuration("copy", denied=True)]
# Where dtest trades addresses over TCP. No option changes it.
DTEST_PORT = 15828


@pytest.mark.parametrize("configuration", EXTREMES, ids=str)
@pytest.mark.parametrize(
    ("address", "flags"), [(LOOPBACK, ""), ("::1", ""), (LOOPBACK, "-q"), (LOOPBACK, "-S 65535")]
)
def test_rping(sandbox, address, flags):
    rping_pair(sandbox, address, flags=flags.split())


def test_rping_without_a_server_is_rejected(sandbox):
    result = sandbox.run(sandbox.verbena_run("rping", "-c", "-a", LOOPBACK, "-C", 1))
    assert result.status != 0
    assert "RDMA_CM_EVENT_REJECTED, error 8" in result.stderr


@pytest.mark.parametrize("flags", ["", "-c 20", "-m", "-t 32 -a 12", "-f ip"])
def test_ucmatose(sandbox, flags):
    program = ["ucmatose", *flags.split()]
    for side in run_cm_pair(sandbox, program, [*program, "-s", LOOPBACK]):
        assert "test complete\nreturn status 0" in side.stdout


@pytest.mark.parametrize("address", [LOOPBACK, "::1"])
def test_udaddy(sandbox, address):
    for side in run_cm_pair(sandbox, ["udaddy", "-b", address], ["udaddy", "-s", address]):
        assert "data transfers complete" in side.stdout


def test_mckey(sandbox):
    mckey = ["stdbuf", "-oL", "mckey", "-m", "239.1.1.1", "-b", LOOPBACK]
    receiver = sandbox.start(sandbox.verbena_run(*mckey))
    receiver.wait_for_output("joined dgid")
    sender = sandbox.start(sandbox.verbena_run(*mckey, "-s"))
    for side in (sender, receiver):
        assert "data transfers complete" in side.wait().check().stdout


def test_cmtime(sandbox):
    program = ["cmtime", "-c", 200]
    _, client = run_cm_pair(sandbox, program, [*program, "-s", LOOPBACK], server_ends=False)
    assert re.search(r"^connect +:", client.stdout, re.MULTILINE)
    assert client.stderr == ""
    assert "event:" not in client.stdout


def test_rdma_server_and_client(sandbox):
    server, client = run_cm_pair(sandbox, ["rdma_server"], ["rdma_client", "-s", LOOPBACK])
    assert "rdma_server: end 0" in server.stdout
    assert "rdma_client: end 0" in client.stdout


@pytest.mark.parametrize(
    "command",
    ["ib_send_lat", "ib_send_lat -c UD", "ib_write_bw -q 4", "ib_read_bw", "ib_atomic_lat"],
)
def test_perftest(sandbox, command):
    program = [*command.split(), "-R", "-F", "-n", 20]
    _, client = run_cm_pair(sandbox, program, [*program, LOOPBACK])
    assert re.search(r"rdma_cm QPs\s*: ON", client.stdout)
    assert re.search(RESULT_ROW, client.stdout, re.MULTILINE)


def test_qperf(sandbox):
    tests = ["rc_lat", "rc_rdma_read_bw"]
    with reserved_port() as port:
        qperf = ["qperf", "--listen_port", port]
        sandbox.start(sandbox.verbena_run(*qperf)).wait_for_listener(port)
        output = sandbox.output(sandbox.verbena_run(*qperf, LOOPBACK, "-cm1", "-t", 1, *tests))
    assert re.findall(r"^(\w+):\n +(?:latency|bw) += +[1-9]", output, re.MULTILINE) == tests


@pytest.mark.parametrize("verb", ["write", "read", "send"])
def test_fio(sandbox, verb):
    fio = ["fio", "--name=job", "--ioengine=rdma", "--port=8998", "--bs=64k", "--size=4m"]
    # fio allows no RNR retry, so the server posts a receive for every block at the start.
    _, client = run_cm_pair(
        sandbox,
        [*fio, "--rw=read", "--iodepth=64"],
        [*fio, "--rw=write", f"--hostname={LOOPBACK}", f"--verb={verb}"],
    )
    assert "err= 0" in client.stdout
    assert "io=4096KiB" in client.stdout


@pytest.fixture
def adapter(sandbox):
    """The name of the stock DAPL provider that connects through librdmacm."""
    registry = sandbox.home / "dat.conf"
    registry.write_text(
        f'cma u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "{LOOPBACK} 0" ""\n'
    )
    sandbox.environment["DAT_OVERRIDE"] = sandbox.give(registry)
    return "cma"


def test_dtest(sandbox, adapter):
    dtest = ["dtest", "-P", adapter, "-b", 4096]
    server = sandbox.start(sandbox.verbena_run(*dtest))
    server.wait_for_listener(DTEST_PORT)
    for side in finish_pair(server, sandbox.start(sandbox.verbena_run(*dtest, "-h", LOOPBACK))):
        assert "PASSED" in side.stdout


def test_dapltest(sandbox, adapter):
    operations = "client SR 256 server SR 256 client RW 4096 server RR 4096"
    _, client = run_cm_pair(
        sandbox,
        ["dapltest", "-T", "S", "-D", adapter],
        ["dapltest", "-T", "T", "-D", adapter, "-s", LOOPBACK, "-i", 20, *operations.split()],
        server_ends=False,
    )
    assert dapltest_finished(client, "Total WQE"), str(client)
