"""The UDP port: who opens it, and how the processes of a host share it."""

import re
import socket

import pytest

from harness.refusal import SETUP, assert_refused
from tests.wire.puppet import RETRIES_EXCEEDED, Puppet, Work, connect, pair
from tests.wire.workload import Stream, expect_transfer
from tools.launch import LOOPBACK, TIMEOUT_SECONDS
from tools.network import INTERFACE, ROCE_PORT, has_udp_port, udp_ports

ENDINGS = {"exits": Puppet.exit, "is-killed": lambda puppet: puppet.process.kill()}


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
@pytest.mark.parametrize("leaver", range(3))
def test_the_port_survives_any_of_its_users(hosts, leaver, ending):
    pairs = [pair(hosts, size=2 << 20) for _ in range(3)]
    bereaved, victim = pairs.pop(leaver)
    streams = [Stream(*ends, seed=leaver) for ends in pairs]
    # A kill in the middle of a packet fails that packet's QP, so only an exit meets traffic.
    if ending is not Puppet.exit:
        ending(victim)
    for stream in streams:
        stream.post()
    if ending is Puppet.exit:
        ending(victim)
    for stream in streams:
        stream.check()

    bereaved.connect(victim.remote, timeout=10)
    bereaved.post(Work.WRITE, 0, 8)
    assert bereaved.sent().status == RETRIES_EXCEEDED
    expect_transfer(*connect(bereaved, Puppet(hosts[1])))


@pytest.mark.parametrize("ending", ENDINGS.values(), ids=ENDINGS)
def test_the_port_outlives_generations_and_closes_with_the_last(hosts, ending):
    near, far = hosts
    caller, elder = Puppet(near), Puppet(far)
    for _ in range(3):
        heir = Puppet(far)
        ending(elder)
        expect_transfer(*connect(caller, heir), Work.WRITE)
        elder = heir
    assert has_udp_port(far.node.pid, ROCE_PORT)
    ending(elder)
    assert not has_udp_port(far.node.pid, ROCE_PORT)
    expect_transfer(*connect(caller, Puppet(far)), Work.WRITE)


def test_processes_that_start_together_all_get_the_port(hosts):
    host = hosts[0]
    processes = [host.start(host.verbena_run("ibv_devinfo")) for _ in range(12)]
    for process in processes:
        result = process.wait().check()
        assert "PORT_ACTIVE" in result.stdout and result.stderr == ""


def test_local_peers_send_no_packets(hosts):
    host = hosts[0]
    host.node.lose(100)
    expect_transfer(*pair([host, host]))
    assert host.node.lost() == 0


@pytest.mark.parametrize(
    ("family", "address"),
    [(socket.AF_INET, "ipv4"), (socket.AF_INET6, "ipv6"), (socket.AF_INET, "any")],
    ids=["ipv4", "ipv6", "any"],
)
def test_a_taken_port_is_refused(hosts, family, address):
    host = hosts[0]
    host.socket(family, socket.SOCK_DGRAM).bind((getattr(host, address, ""), ROCE_PORT))
    assert_refused(host.run(host.verbena_run("ibv_devinfo")), SETUP, ROCE_PORT)


def test_another_fabric_cannot_take_the_port(hosts):
    one, other = pair(hosts)
    command = hosts[1].verbena_run("ibv_devinfo", flags=["--fabric", "second"])
    assert_refused(hosts[1].run(command), SETUP, ROCE_PORT)
    expect_transfer(one, other)


@pytest.mark.parametrize("name", ["absent0", "bare0"])
def test_an_interface_that_is_missing_or_has_no_address_is_refused(hosts, name):
    host = hosts[0]
    host.node.configure("ip link add bare0 type veth peer name bare1")
    assert_refused(host.run(host.verbena_run("ibv_devinfo", netdev=name)), SETUP, name)


def test_no_ip_socket_opens_without_the_flag(hosts):
    host = hosts[0]
    trace = ["strace", "--follow-forks", "--trace=socket"]

    def families(netdev):
        command = host.verbena_run(host.build / "tests/tools/send_to_self", netdev=netdev)
        return set(re.findall(r"AF_INET6?|AF_PACKET", host.run([*trace, *command]).check().stderr))

    assert families(INTERFACE) != set()
    assert families(None) == set()


def test_the_loopback_port_takes_nobody_elses_packets(hosts):
    host = hosts[0]
    program = host.build / "tests/tools/hold_objects"
    holder = host.start(host.verbena_run(program, netdev=None), VERBENA_LINK="wire")
    holder.wait_for_output("}\n")
    (port,) = udp_ports(holder.pid)
    stranger = host.socket(socket.AF_INET, socket.SOCK_DGRAM)
    stranger.connect((LOOPBACK, port))
    stranger.send(bytes(32))
    stranger.settimeout(TIMEOUT_SECONDS)
    with pytest.raises(ConnectionRefusedError):
        stranger.recv(1)
