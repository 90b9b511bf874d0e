"""The card profiles: their names, ids and GID tables, and profiles that start from them."""

import re
from ipaddress import IPv6Address

import pytest

from harness.cm import rping_pair
from tools.launch import LOOPBACK

# From the ranges for documentation, and only ever inside a test's own namespace.
FIRST, SECOND, FIRST_IPV6 = "198.51.100.1", "203.0.113.1", "2001:db8::1"
LINK_LOCAL = "fe80::ff:fe00:1"
TWO_NICS = f"""ip link set lo up
    ip link add eth0 address 02:00:00:00:00:01 type veth peer name end0
    ip link add eth1 address 02:00:00:00:00:02 type veth peer name end1
    ip address add {FIRST}/24 dev eth0; ip address add {FIRST_IPV6}/64 dev eth0 nodad
    ip address add {SECOND}/24 dev eth1
    for name in end0 end1 eth0 eth1; do ip link set $name up; done
    until [ "$(ip -o link | grep -c 'state UP')" = 4 ]; do sleep 0.02; done
    echo ready; exec sleep 600"""


@pytest.fixture
def host(sandbox):
    """What to put before a command to run it on a host with two interfaces."""
    unshare = ["unshare", "--map-root-user", "--net"]
    if sandbox.run([*unshare, "true"]).status != 0:
        pytest.skip("this host allows no unprivileged namespaces")
    holder = sandbox.start([*unshare, "sh", "-ec", TWO_NICS])
    holder.wait_for_output("ready")
    return ["nsenter", "--target", holder.pid, "--user", "--net", "--preserve-credentials"]


def devinfo(sandbox, *flags, inside=(), device=()):
    return sandbox.output(
        [*inside, *sandbox.verbena_run("ibv_devinfo", "-v", *device, flags=flags)]
    )


def fields(report):
    return dict(re.findall(r"^[ \t]*(\w+):[ \t]+(\S+)", report, re.MULTILINE))


def gids(report):
    entries = re.findall(r"GID\[ *(\d+)\]:\s+(\S+), RoCE (v\d)", report)
    return {int(index): (IPv6Address(gid), version) for index, gid, version in entries}


def gid(address, version="v2"):
    return IPv6Address(address if ":" in address else f"::ffff:{address}"), version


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
