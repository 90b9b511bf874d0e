"""Stock tools and scripts find the devices in sysfs and over netlink, and see true values."""

import json
import re
from xml.etree import ElementTree

import pytest

from tests.middleware.hosts import INTERFACE, NETWORKS, move_to_new_host

CLASS = "/sys/class/infiniband"
DEVICE = f"{CLASS}/verbena0"
TWO = ["--devices", 2]
GID = "0000:0000:0000:0000:0000:ffff:c633:6407"


def run(sandbox, *program, flags=()):
    return sandbox.output(sandbox.verbena_run(*program, flags=flags))


def python(sandbox, script, *arguments):
    return run(sandbox, "/usr/bin/python3", "-c", script, *arguments)


def rdma(sandbox, *words, flags=()):
    return json.loads(run(sandbox, "rdma", *words, "-j", flags=flags))


def guids(sandbox):
    return dict(re.findall(r"(verbena\d)\s+(\w{16})", run(sandbox, "ibv_devices", flags=TWO)))


@pytest.fixture
def host(sandbox):
    move_to_new_host(sandbox, NETWORKS["ethernet"])
    return sandbox


def test_ibstat_shows_each_device(sandbox):
    text = run(sandbox, "ibstat", flags=TWO)
    shown = re.findall(r"CA '(\w+)'.*?Node GUID: 0x(\w+)", text, re.S)
    assert len(shown) == 2 and dict(shown) == guids(sandbox)
    for line in "State: Active", "Physical state: LinkUp", "Rate: 100", "Link layer: Ethernet":
        assert text.count(line) == 2


def test_ibstat_shows_an_infiniband_port(sandbox):
    text = run(sandbox, "ibstat", "verbena1", flags=[*TWO, "--profile", "infiniband"])
    assert "Base lid: 2" in text and "Link layer: InfiniBand" in text


def test_ibstatus_shows_the_gid_and_the_rate(host):
    text = run(host, "ibstatus")
    assert GID in text and "4: ACTIVE" in text and "100 Gb/sec (4X EDR)" in text


def test_lstopo_shows_each_device_in_a_pci_slot(sandbox):
    topology = ElementTree.fromstring(run(sandbox, "lstopo", "--of", "xml", flags=TWO))
    shown = {
        device.get("name"): guid.get("value").replace(":", "")
        for device in topology.iterfind(".//object[@type='PCIDev']/object")
        for guid in device.iterfind("info[@name='NodeGUID']")
    }
    assert len(shown) == 2 and shown == guids(sandbox)


def test_lspci_reads_the_configuration_space(sandbox):
    for way in [], ["-b"]:
        text = run(sandbox, "lspci", *way, "-nDx", "-s", "5642::")
        assert text.startswith("5642:00:00.0 0200: 5642:0000\n00: 42 56 00 00 06 00")


def test_rdma_shows_the_link(host):
    (link,) = rdma(host, "link", "show")
    expected = {"ifname": "verbena0", "port": 1, "state": "ACTIVE", "netdev": INTERFACE}
    assert link.items() >= expected.items()
    assert run(host, "rdma", "link").split() == (
        f"link verbena0/1 state ACTIVE physical_state LINK_UP netdev {INTERFACE}".split()
    )


def test_rdma_shows_each_device(sandbox):
    devices = rdma(sandbox, "dev", flags=TWO)
    assert [device["ifindex"] for device in devices] == [0, 1]
    assert {d["ifname"]: d["node_guid"].replace(":", "") for d in devices} == guids(sandbox)
    assert run(sandbox, "rdma", "dev", "show", "verbena1", flags=TWO).startswith("1: verbena1: ")


def test_rdma_lists_the_objects_of_another_process(sandbox):
    holder = sandbox.start(sandbox.verbena_run(sandbox.build / "tests/tools/hold_objects"))
    holder.wait_for_output("}")
    kinds = ("qp", "mr", "cq", "pd", "ctx")
    first, second = rdma(sandbox, "resource", "show", flags=TWO)
    lists = {kind: rdma(sandbox, "-d", "resource", "show", kind, flags=TWO) for kind in kinds}
    texts = {kind: run(sandbox, "rdma", "resource", "show", kind) for kind in kinds}
    held = json.loads(holder.kill().stdout)

    assert [first[kind] for kind in kinds] == [2, 1, 1, 1, 1]
    assert [second[kind] for kind in kinds] == [0] * 5
    for kind in kinds:
        lists[kind] = [row for row in lists[kind] if row]
        assert [row["pid"] for row in lists[kind]] == [holder.pid] * first[kind]
        assert texts[kind].count(f"pid {holder.pid} comm hold_objects") == first[kind]
    assert {qp["lqpn"]: (qp["type"], qp["state"], qp["rqpn"]) for qp in lists["qp"]} == {
        held["qp"]: ("RC", "RTS", held["qp"]),
        held["unused"]: ("RC", "RESET", 0),
    }
    (mr,), (cq,), (pd,) = lists["mr"], lists["cq"], lists["pd"]
    assert int(mr["rkey"], 16) == held["key"]
    # iproute2 6.1 prints only the low half of an address.
    assert int(mr["iova"], 16) in (held["address"], held["address"] & 0xFFFFFFFF)
    assert (mr["mrlen"], mr["pdn"], pd["users"]) == (1 << 16, pd["pdn"], 3)
    assert cq["cqe"] >= 64
    (after,) = rdma(sandbox, "resource", "show")
    assert [after[kind] for kind in kinds] == [0] * 5


@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_a_shell_enters_the_tree_and_its_programs_follow(host, shell):
    script = f"""
        cd {DEVICE}/ports/1 && cat gids/0 && ls ../../device/net && /bin/pwd
        read state < state && echo "$state" gid_attrs/*
        cp gid_attrs/types/0 "$HOME/copy" && cd -P ../../../../../.. && /bin/pwd && cat "$HOME/copy"
    """
    assert run(host, shell, "-c", script).splitlines() == [
        GID,
        INTERFACE,
        "/sys/devices/pci5642:00/5642:00:00.0/infiniband/verbena0/ports/1",
        "4: ACTIVE gid_attrs/ndevs gid_attrs/types",
        "/sys/devices",
        "RoCE v2",
    ]


def test_find_and_python_walk_the_same_tree(sandbox):
    found = run(sandbox, "find", f"{DEVICE}/", "-type", "f").split()
    script = """
import os, sys
for directory, _, names, _ in os.fwalk(sys.argv[1]):
    print(*(os.path.join(directory, name) for name in names))
"""
    assert f"{DEVICE}/ports/1/counters/port_xmit_data" in found
    assert sorted(python(sandbox, script, f"{DEVICE}/").split()) == sorted(found)
    assert DEVICE in run(sandbox, "find", "/sys/class", "-maxdepth", 2, "-name", "verbena*").split()


def test_reading_leaves_nothing_behind(sandbox):
    script = """
import os, pathlib, sys
def held():
    maps = pathlib.Path("/proc/self/maps").read_text()
    return os.listdir("/proc/self/fd"), os.listdir("/proc/self/task"), "vb-" in maps
before = held()
for path in pathlib.Path(sys.argv[1]).glob("ports/1/counters/*"):
    print(int(path.read_text()))
assert held() == before and not before[2]
"""
    assert set(python(sandbox, script, DEVICE).split()) == {"0"}
    assert list(sandbox.fabrics.iterdir()) == []


def test_a_hosts_own_cards_are_hidden(sandbox):
    script = f"""
        mount -t tmpfs none /sys/class && mkdir -p {CLASS}/mlx5_7 /sys/class/net && exec "$@"
    """
    looking = f"ls /sys/class && ls {CLASS} && ! test -e {CLASS}/mlx5_7"
    command = ["unshare", "-rm", "sh", "-c", script, "-", *sandbox.verbena_run("sh", "-c", looking)]
    assert sandbox.output(command).split() == ["infiniband", "infiniband_verbs", "net", "verbena0"]


def test_other_paths_keep_their_answers(sandbox):
    script = """
import ctypes, errno, os
libc = ctypes.CDLL(None, use_errno=True)
for path, code in (None, errno.EFAULT), (b"", errno.ENOENT), (b"/sys/no/infiniband", errno.ENOENT):
    assert (libc.access(path, 0), ctypes.get_errno()) == (-1, code)
os.umask(0)
os.makedirs("class/infiniband")
os.close(os.open("class/infiniband/mine", os.O_CREAT, 0o640))
assert os.stat("class/infiniband/mine").st_mode == 0o100640
assert os.listdir("class") == ["infiniband"] and os.listdir("class/infiniband") == ["mine"]
"""
    assert python(sandbox, script) == ""
