"""Devices with two ports, and GID tables that follow their interfaces' addresses."""

import re

import pytest

from harness.cm import rping_pair
from harness.python import PYTHON
from tests.profiles.nics import FIRST, FIRST_IPV6, SECOND, devinfo, fields, gid, gids

ADDED = "198.51.100.77"
# A QP that is connected to itself, and tells each WRITE's status.
LOOP = """
import subprocess, time
from pathlib import Path
from pyverbs import enums
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context, get_device_list
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR
name = get_device_list()[0].name.decode()
context = Context(name=name)
cq, pd = CQ(context, 4), PD(context)
mr = MR(pd, 8, 0)
qp = QP(pd, QPInitAttr(qp_type=enums.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(), sq_sig_all=1))
def connect(index, port=1, to_port=1, from_port=None):
    attr = QPAttr(port_num=port)
    route = GlobalRoute(dgid=context.query_gid(to_port, index), sgid_index=index)
    attr.ah_attr = AHAttr(is_global=1, gr=route, port_num=from_port or port)
    attr.dest_qp_num, attr.path_mtu, attr.timeout = qp.qp_num, 1, 8
    attr.qp_access_flags = enums.IBV_ACCESS_REMOTE_WRITE
    qp.to_rts(attr)
def write():
    qp.post_send(SendWR(opcode=enums.IBV_WR_RDMA_WRITE, num_sge=1, sg=[SGE(mr.buf, 0, mr.lkey)]))
    while not (completions := cq.poll()[1]):
        time.sleep(0.001)
    print(completions[0].status)
def change(*words):
    subprocess.run(["ip", "address", *words, "dev", "eth0"], check=True)
    event = context.get_async_event()
    assert event.event_type == enums.IBV_EVENT_GID_CHANGE
    event.ack()
def show(index):
    print(Path(f"/sys/class/infiniband/{name}/ports/1/gids/{index}").read_text())
"""
SUCCESS, RETRIES_EXCEEDED = "0", "12"


@pytest.fixture
def two_ports(sandbox):
    (sandbox.home / "two").write_text("base = connectx\nports = 2\n")
    return ["--profile", sandbox.home / "two"]


def run_loop(sandbox, host, script, flags):
    return sandbox.run([*host, *sandbox.verbena_run(PYTHON, "-c", LOOP + script, flags=flags)])


def test_each_port_has_an_interface_and_its_state(sandbox, host, two_ports):
    sandbox.output([*host, "ip", "link", "set", "end1", "down"])
    first, second = (devinfo(sandbox, *two_ports, inside=host, device=["-i", n]) for n in (1, 2))
    assert fields(first)["phys_port_cnt"] == "2"
    assert [gids(first)[3], gids(second)[3]] == [gid(FIRST), gid(SECOND)]
    assert [fields(first)["state"], fields(second)["state"]] == ["PORT_ACTIVE", "PORT_DOWN"]


def test_an_event_names_its_port(sandbox, host, two_ports):
    listen = sandbox.verbena_run("stdbuf", "-oL", "ibv_asyncwatch", flags=two_ports)
    watcher = sandbox.start([*host, *listen])
    watcher.wait_for_output("async event FD")
    sandbox.output([*host, "ip", "link", "set", "end1", "down"])
    watcher.wait_for_output("IBV_EVENT_PORT_ERR (10), port 2")


@pytest.mark.parametrize(("to_port", "status"), [(2, SUCCESS), (1, RETRIES_EXCEEDED)])
def test_a_qp_is_reached_only_at_its_own_port(sandbox, host, two_ports, to_port, status):
    result = run_loop(sandbox, host, f"connect(3, 2, {to_port}); write()", two_ports)
    assert result.check().stdout.split() == [status]


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("connect(3, 3)", "port_num is 3, but the only ports are 1 and 2"),
        ("connect(3, 2, from_port=1)", "ah_attr.port_num is 1, which is not the QP's port"),
    ],
)
def test_a_wrong_port_is_refused(sandbox, host, two_ports, call, reason):
    result = run_loop(sandbox, host, call, two_ports)
    assert result.status == 1
    assert reason in result.stderr


def test_rdma_cm_takes_the_port_that_has_the_address(sandbox, host, two_ports):
    sandbox.output([*host, "ip", "link", "set", "end0", "down"])
    inside = [*host, "env", f"VERBENA_PROFILE={two_ports[1]}"]
    rping_pair(sandbox, SECOND, around=(inside, inside))


@pytest.mark.parametrize(
    ("base", "link"), [("connectx", "auto"), ("connectx", "wire"), ("infiniband", "auto")]
)
def test_perftest_runs_on_both_ports(sandbox, base, link):
    (sandbox.home / "two").write_text(f"base = {base}\nports = 2\n")
    sandbox.environment |= {"VERBENA_PROFILE": "./two", "VERBENA_LINK": link}
    _, client = sandbox.run_pair("ib_write_bw", "-F", "-O", "-n", 20)
    assert re.search(r"Dual-port\s*: ON", client.stdout)


def test_a_third_port_is_refused(sandbox):
    (sandbox.home / "three").write_text("ports = 3")
    result = sandbox.run(sandbox.verbena_run("true", flags=["--profile", "three"]))
    assert result.status == 2
    assert "from 1 to 2" in result.stderr


@pytest.mark.parametrize(("profile", "index"), [("default", 3), ("soft-roce", 3), ("connectx", 7)])
def test_a_gid_comes_and_goes_with_its_address(sandbox, host, profile, index):
    """The QP is older than the address."""
    script = f"""
change("add", "{ADDED}/24"); show({index}); connect({index}); write()
change("delete", "{ADDED}/24"); show({index}); write()
"""
    lines = run_loop(sandbox, host, script, ["--profile", profile]).check().stdout.split()
    assert lines == [gid(ADDED)[0].exploded, SUCCESS, gid("::")[0].exploded, RETRIES_EXCEEDED]


def test_the_other_gids_keep_their_indexes(sandbox, host):
    script = (
        f'change("delete", "{FIRST}/24"); show(3); show(5); change("add", "{ADDED}/24"); show(3)'
    )
    lines = run_loop(sandbox, host, script, ["--profile", "connectx"]).check().stdout.split()
    assert lines == [gid(address)[0].exploded for address in ("::", FIRST_IPV6, ADDED)]


def test_the_default_keeps_gid_0(sandbox, host):
    script = f"""
subprocess.run(["ip", "address", "delete", "{FIRST}/24", "dev", "eth0"], check=True)
change("add", "{ADDED}/24"); show(0); connect(0); write()
"""
    lines = run_loop(sandbox, host, script, []).check().stdout.split()
    assert lines == [gid(FIRST)[0].exploded, SUCCESS]
