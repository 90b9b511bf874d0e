"""Hosts with two interfaces, and hosts with a router between them."""

import re

import pytest

from tests.wire.hosts import EXCHANGE_PORT, Host
from tools.launch import finish_pair
from tools.network import INTERFACE

SECOND = "wire1"
BOTH = ["--netdev", SECOND]
ROUTED_FROM, ROUTED_TO = "198.51.100.1", "203.0.113.1"


def join(*ends):
    """Puts a cable between two (node, interface, address) ends."""
    (one, name, _), (other, other_name, _) = ends
    one.configure(f"ip link add {name} type veth peer name {other_name} netns {other.pid}")
    for node, name, address in ends:
        node.configure(
            f"ip address add {address}/24 dev {name}", f"ip link set {name} up", "ip link set lo up"
        )
    for node, name, _ in ends:
        node.configure(f"until ip link show {name} | grep -q 'state UP'; do sleep .01; done")


@pytest.fixture
def rails(hosts):
    join((hosts[0].node, SECOND, "203.0.113.1"), (hosts[1].node, SECOND, "203.0.113.2"))
    return hosts


def ping_pong(server, client, address, *arguments, flags):
    program = ["ibv_rc_pingpong", "-n", 5, *arguments]
    serving = server.start(server.verbena_run(*program, flags=flags))
    serving.wait_for_listener(EXCHANGE_PORT)
    return serving, client.start(client.verbena_run(*program, address, flags=flags))


def test_each_interface_has_a_device_with_its_mtu(rails):
    report = rails[0].output(rails[0].verbena_run("ibv_devinfo", "-v", flags=BOTH))
    assert re.findall(r"active_mtu:\s+(\d+)", report) == ["4096", "1024"]
    assert re.findall(r"GID\[ *0\]:\s+::ffff:([\d.]+)", report) == [rails[0].ipv4, "203.0.113.1"]


@pytest.mark.parametrize(("device", "idle"), [("verbena0", SECOND), ("verbena1", INTERFACE)])
def test_a_device_uses_only_its_own_interface(rails, device, idle):
    server, client = rails
    server.node.configure(
        "nft add table inet cut",
        "nft add chain inet cut input '{ type filter hook input priority 0; }'",
        f"nft add rule inet cut input iifname {idle} udp dport 4791 drop",
    )
    finish_pair(*ping_pong(server, client, server.ipv4, "-g", 0, "-d", device, flags=BOTH))


def test_rdma_cm_takes_the_device_on_the_route(rails):
    """The address is on no interface's network, and looks more like that of the wrong one."""
    server, client = rails
    address = "198.51.101.9"
    server.node.configure(f"ip address add {address}/32 dev {SECOND}")
    client.node.configure(
        f"ip route add {address} via 203.0.113.1", f"ip link set {INTERFACE} down"
    )
    program = ["stdbuf", "-oL", "rping", "-C", 2, "-V", "-d", "-a", address]
    serving = server.start(server.verbena_run(*program, "-s", flags=BOTH))
    serving.wait_for_output("rdma_listen")
    finish_pair(serving, client.start(client.verbena_run(*program, "-c", flags=BOTH)))


@pytest.mark.parametrize(("index", "crosses"), [(3, True), (2, False)], ids=["v2", "v1"])
def test_only_rocev2_crosses_a_router(build, configuration, network, index, crosses):
    one, router, other = (network.add_node(number) for number in (1, 2, 3))
    for node, name, address in (one, "left", ROUTED_FROM), (other, "right", ROUTED_TO):
        join((node, INTERFACE, address), (router, name, f"{address}0"))
        node.configure(f"ip route add default via {address}0")
    router.configure("echo 1 > /proc/sys/net/ipv4/ip_forward")
    with Host(build, configuration, other) as server, Host(build, configuration, one) as client:
        ends = ping_pong(server, client, ROUTED_TO, "-g", index, flags=["--profile", "connectx"])
        if crosses:
            finish_pair(*ends)
        else:
            errors = ends[1].wait().stderr
            assert "retry counter exceeded" in errors
            assert "RoCEv1, which crosses no router" in errors
