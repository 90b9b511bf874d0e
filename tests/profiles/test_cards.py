"""The card profiles: their names, ids and GID tables, and profiles that start from them."""

import re
from pathlib import Path

import pytest

from harness.cm import rping_pair
from tests.profiles.nics import FIRST, FIRST_IPV6, LINK_LOCAL, SECOND, devinfo, fields, gid, gids
from tools.launch import LOOPBACK


@pytest.mark.parametrize(
    ("profile", "identity"),
    [
        ("default", ("verbena0", "0x25642", "0")),
        ("connectx", ("mlx5_0", "0x02c9", "4119")),
        ("soft-roce", ("rxe0", "0xffffff", "0")),
    ],
)
def test_a_card_has_its_name_and_ids(sandbox, profile, identity):
    found = fields(devinfo(sandbox, "--profile", profile))
    assert (found["hca_id"], found["vendor_id"], found["vendor_part_id"]) == identity


@pytest.mark.parametrize(
    ("profile", "versions"), [("soft-roce", ["v2"]), ("connectx", ["v1", "v2"])]
)
def test_a_card_lays_out_the_interfaces_addresses(sandbox, host, profile, versions):
    expected = [gid(a, version) for a in (LINK_LOCAL, FIRST, FIRST_IPV6) for version in versions]
    assert gids(devinfo(sandbox, "--profile", profile, inside=host)) == dict(enumerate(expected))


def test_the_default_has_ipv4_first_on_every_device(sandbox, host):
    found = gids(devinfo(sandbox, "--devices", 2, inside=host, device=["-d", "verbena1"]))
    assert found == dict(enumerate(map(gid, (FIRST, FIRST_IPV6, LINK_LOCAL))))


def test_a_port_follows_its_own_interfaces_carrier(sandbox, host):
    flags = ["--profile", "connectx", "--devices", 2]
    listen = sandbox.verbena_run("stdbuf", "-oL", "ibv_asyncwatch", "-d", "mlx5_1", flags=flags)
    watcher = sandbox.start([*host, *listen])
    watcher.wait_for_output("async event FD")

    def states():
        return re.findall(r"\tstate:\s+(\w+)", devinfo(sandbox, *flags, inside=host))

    sandbox.output([*host, "ip", "link", "set", "end1", "down"])
    watcher.wait_for_output("IBV_EVENT_PORT_ERR")
    assert states() == ["PORT_ACTIVE", "PORT_DOWN"]
    sandbox.output([*host, "ip", "link", "set", "end1", "up"])
    watcher.wait_for_output("IBV_EVENT_PORT_ACTIVE")
    assert states() == ["PORT_ACTIVE", "PORT_ACTIVE"]


def test_without_carrier_traffic_stops_within_the_fabric(sandbox, host):
    script = """
import subprocess, time
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.enums import IBV_ACCESS_REMOTE_WRITE, IBV_PORT_DOWN, IBV_QPT_RC, IBV_WR_RDMA_WRITE
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR
context = Context(name="rxe0")
cq = CQ(context, 4)
pd = PD(context)
mr = MR(pd, 8, 0)
qp = QP(pd, QPInitAttr(qp_type=IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(), sq_sig_all=1))
attr = QPAttr()
attr.ah_attr = AHAttr(is_global=1, gr=GlobalRoute(dgid=context.query_gid(1, 1), sgid_index=1))
attr.dest_qp_num, attr.path_mtu, attr.timeout = qp.qp_num, 1, 8
attr.qp_access_flags = IBV_ACCESS_REMOTE_WRITE
qp.to_rts(attr)
def write():
    qp.post_send(SendWR(opcode=IBV_WR_RDMA_WRITE, num_sge=1, sg=[SGE(mr.buf, 0, mr.lkey)]))
    while not (completions := cq.poll()[1]):
        time.sleep(0.001)
    print(completions[0].status)
write()
subprocess.run(["ip", "link", "set", "end0", "down"], check=True)
while context.query_port(1).state != IBV_PORT_DOWN:
    time.sleep(0.01)
write()
"""
    command = sandbox.verbena_run(
        "/usr/bin/python3", "-c", script, flags=["--profile", "soft-roce"]
    )
    success, retries_exceeded = "0", "12"
    assert sandbox.run([*host, *command]).check().stdout.split() == [success, retries_exceeded]


def test_a_port_without_carrier_is_down_from_the_start(sandbox, host):
    sandbox.output([*host, "ip", "link", "set", "end1", "down"])
    assert fields(devinfo(sandbox, "--netdev", "eth1", inside=host))["state"] == "PORT_DOWN"


def test_a_profile_of_the_first_release_gives_the_same_device(sandbox):
    """The list has what that release reported of the device's name, ids and limits."""
    released = Path(__file__).with_name("released")
    (sandbox.home / "card").write_bytes((released / "old-card.profile").read_bytes())
    expected = fields((released / "old-card.devinfo").read_text())
    found = fields(devinfo(sandbox, "--profile", "card"))
    assert {name: found[name] for name in expected} == expected


def test_the_interfaces_are_dealt_out_and_then_shared(sandbox, host):
    flags = ["--profile", "connectx", "--devices", 3]
    reports = [devinfo(sandbox, *flags, inside=host, device=["-d", f"mlx5_{i}"]) for i in range(3)]
    assert [gids(report)[3] for report in reports] == [gid(FIRST), gid(SECOND), gid(FIRST)]


@pytest.mark.parametrize("address", [FIRST, SECOND, FIRST_IPV6, LOOPBACK])
def test_rdma_cm_connects_at_each_address(sandbox, host, address):
    inside = [*host, "env", "VERBENA_PROFILE=connectx", "VERBENA_DEVICES=2"]
    rping_pair(sandbox, address, around=(inside, inside))


@pytest.mark.parametrize("link", ["auto", "wire"])
@pytest.mark.parametrize(("profile", "index"), [("connectx", 3), ("soft-roce", 1)])
@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_ud_pingpong"])
def test_ping_pong_runs_at_the_cards_usual_index(sandbox, program, profile, index, link):
    sandbox.environment |= {"VERBENA_PROFILE": profile, "VERBENA_LINK": link}
    for result in sandbox.run_pair(program, "-g", index, "-n", 10, "-s", 512):
        assert "10 iters in" in result.stdout


def test_an_empty_index_names_the_profile_that_has_it(sandbox):
    script = """
from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.device import Context
from pyverbs.pd import PD
context = Context(name="verbena0")
route = GlobalRoute(dgid=context.query_gid(1, 0), sgid_index=3)
AH(PD(context), attr=AHAttr(is_global=1, gr=route))
"""
    command = sandbox.verbena_run("/usr/bin/python3", "-c", script, flags=["--link", "wire"])
    assert "--profile connectx has its IPv4 GID there" in sandbox.run(command).stderr


def test_a_profile_starts_from_one_beside_it(sandbox):
    folder = sandbox.home / "my cards"
    folder.mkdir()
    (folder / "a").write_text("version = 1\nbase = ConnectX\nmax_qp = 12\nmax_cq = 5\n")
    (folder / "b").write_text("BASE=a # ours\r\nname = nic\r\nmax_qp = 13\r\nvendor_id = 0X1F\r\n")
    found = fields(devinfo(sandbox, "--profile", folder / "b"))
    names = ["hca_id", "vendor_id", "vendor_part_id", "max_qp", "max_cq"]
    assert [found[name] for name in names] == ["nic0", "0x001f", "4119", "13", "5"]


@pytest.mark.parametrize(
    ("text", "advice"),
    [("base = b", "the bases form a loop"), ("max_qp = 1\nbase = minimal", "before every key")],
)
def test_a_misplaced_base_is_refused(sandbox, text, advice):
    (sandbox.home / "a").write_text(text)
    (sandbox.home / "b").write_text("base = ./a")
    result = sandbox.run(sandbox.verbena_run("true", flags=["--profile", "a"]))
    assert result.status == 2
    assert advice in result.stderr
