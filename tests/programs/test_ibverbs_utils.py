"""The stock programs of ibverbs-utils."""

import ipaddress
import json
import re
import signal

import pytest

from harness.sandbox import WAYS_TO_REACH_MEMORY
from tools.launch import run_pair

EXCHANGES = 20


def listed_devices(sandbox, *flags):
    listing = sandbox.output(sandbox.verbena_run("ibv_devices", flags=flags))
    return dict(line.split() for line in listing.splitlines()[2:])


def test_there_is_one_device_by_default(sandbox):
    assert list(listed_devices(sandbox)) == ["verbena0"]


def test_each_device_has_its_own_guid(sandbox):
    devices = listed_devices(sandbox, "--devices", 3)
    assert list(devices) == ["verbena0", "verbena1", "verbena2"]
    assert len({int(guid, 16) for guid in devices.values()} - {0}) == 3


def test_devinfo_shows_one_active_roce_port(sandbox):
    report = sandbox.output(sandbox.verbena_run("ibv_devinfo", "-v"))
    fields = dict(re.findall(r"^\s*(\w+):\s+(.+)$", report, re.MULTILINE))
    assert fields["hca_id"] == "verbena0"
    assert fields["phys_port_cnt"] == "1"
    assert fields["state"] == "PORT_ACTIVE (4)"
    assert fields["active_mtu"] == "4096 (5)"
    assert fields["link_layer"] == "Ethernet"


def test_gid_0_is_an_address_of_the_host(sandbox):
    report = sandbox.output(sandbox.verbena_run("ibv_devinfo", "-v"))
    gid = ipaddress.IPv6Address(re.search(r"GID\[ *0\]:\s+(\S+), RoCE v2", report)[1])
    links = json.loads(sandbox.output(["ip", "-json", "-4", "address"]))
    addresses = {ipaddress.ip_address(a["local"]) for link in links for a in link["addr_info"]}
    assert gid.ipv4_mapped in ({a for a in addresses if not a.is_loopback} or addresses)


def test_asyncwatch_waits_until_it_is_ended(sandbox):
    watcher = sandbox.start(sandbox.verbena_run("ibv_asyncwatch"))
    watcher.wait_for_output("verbena0: async event FD")
    watcher.send_signal(signal.SIGTERM)
    assert watcher.wait().status == -signal.SIGTERM


@pytest.mark.parametrize("configuration", WAYS_TO_REACH_MEMORY, ids=str)
@pytest.mark.parametrize("flags", ["-c", "-c -e"])
@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq"])
def test_pingpong(sandbox, kind, flags):
    for side in sandbox.run_pair(f"ibv_{kind}_pingpong", "-g", 0, "-n", EXCHANGES, *flags.split()):
        assert f"{EXCHANGES} iters in" in side.stdout
        # With -c, a wrong byte is reported but does not change the exit status.
        assert "invalid data" not in side.stdout
        assert side.stderr == ""


@pytest.mark.parametrize("configuration", WAYS_TO_REACH_MEMORY, ids=str)
@pytest.mark.parametrize("flags", ["-N -c", "-o -c", "-O -c", "-o -P -c", "-j -c", "-t", "-N -e"])
def test_rc_pingpong_with_extended_verbs(sandbox, flags):
    for side in sandbox.run_pair("ibv_rc_pingpong", "-g", 0, "-n", EXCHANGES, *flags.split()):
        assert f"{EXCHANGES} iters in" in side.stdout
        assert "invalid data" not in side.stdout
        assert ("Average receive completion clock cycles" in side.stdout) == ("-t" in flags)
        assert side.stderr == ""


@pytest.mark.parametrize("configuration", WAYS_TO_REACH_MEMORY, ids=str)
@pytest.mark.parametrize("flags", ["", "-e", "-o"])
def test_xsrq_pingpong(sandbox, flags):
    for side in sandbox.run_pair("ibv_xsrq_pingpong", "-g", 0, "-n", EXCHANGES, *flags.split()):
        assert side.stdout.endswith("success\n")
        assert side.stderr == ""


def test_pingpong_between_two_devices(sandbox):
    sandbox.environment["VERBENA_DEVICES"] = 2
    server, client = (
        sandbox.verbena_run("ibv_rc_pingpong", "-g", 0, "-e", "-n", EXCHANGES, "-d", device)
        for device in ("verbena0", "verbena1")
    )
    for side in run_pair(server, client, sandbox.start):
        assert f"{EXCHANGES} iters in" in side.stdout
