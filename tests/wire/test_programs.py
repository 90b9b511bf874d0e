"""Stock programs, and Open MPI, between two hosts."""

import os
import re
from dataclasses import replace

import pytest

from harness.cm import wait_for_cm_listener
from tests.wire.cable import Cable
from tests.wire.hosts import run_between
from tests.wire.packets import DETH, MANAGEMENT_QPN
from tools.launch import finish_pair
from tools.mpi import mca, mpirun
from tools.network import INTERFACE

ITERATIONS = 50
PINGS = 10
REQ, REP, RTU = 0x10, 0x13, 0x14


def run_cm_between(hosts, server, client):
    serving = hosts[0].start(hosts[0].verbena_run(*server))
    wait_for_cm_listener(hosts[0], serving)
    return finish_pair(serving, hosts[1].start(hosts[1].verbena_run(*client)))


def rping(hosts, address):
    program = ["rping", "-a", address, "-C", PINGS, "-S", 10_000, "-V", "-v"]
    _, client = run_cm_between(hosts, [*program, "-s"], [*program, "-c"])
    assert client.stdout.count("ping data: rdma-ping-") == PINGS


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"ib_{kind}_{what}"
            for kind in ("send", "write", "read", "atomic")
            for what in ("lat", "bw")
        ),
        "ib_write_bw -b -q 4",
        "ib_send_lat -e",
        "ib_send_lat -c UD",
        "ib_write_lat -c UC",
        "ib_send_bw -c XRC",
    ],
)
def test_perftest(hosts, command):
    _, client = run_between(*hosts, *command.split(), "-F", "-n", ITERATIONS)
    assert "#bytes" in client.stdout
    assert hosts[1].traffic.total("requests") >= ITERATIONS


def test_perftest_through_the_connection_manager(hosts):
    program = ["ib_write_bw", "-R", "-F", "-n", ITERATIONS]
    run_cm_between(hosts, program, [*program, hosts[0].ipv4])
    assert hosts[1].traffic.total("requests", ["write"]) == ITERATIONS


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_rping(hosts, family):
    rping(hosts, getattr(hosts[0], family))


def lose_cm_messages(host, kinds, limit=""):
    host.node.lose(0)
    for kind in kinds:
        # By QP number and MAD attribute: the bits count from the start of the UDP header.
        match = f"udp dport 4791 @th,104,24 1 @th,352,16 {kind}"
        host.node.configure(f"nft insert rule inet loss input {match} {limit} counter drop")


def test_rping_when_each_kind_of_cm_message_is_lost_once(hosts):
    for host, kinds in zip(hosts, [(REQ, RTU), (REP,)], strict=True):
        lose_cm_messages(host, kinds, "limit rate 1/hour burst 1 packets")
    rping(hosts, hosts[0].ipv4)
    assert [host.node.lost() for host in hosts] == [2, 1]


def test_a_server_that_missed_the_rtu_is_disconnected_all_the_same(hosts):
    server, client = hosts
    lose_cm_messages(server, [RTU])
    ends = ["-p", 7174]
    serving = server.start(
        server.verbena_run("stdbuf", "-oL", "rping", "-d", "-s", "-a", server.ipv4, *ends)
    )
    wait_for_cm_listener(server, serving)
    client.start(client.verbena_run("cmtime", "-c", 1, "-s", server.ipv4, *ends))
    serving.wait_for_output("RDMA_CM_EVENT_DISCONNECTED")
    assert "RDMA_CM_EVENT_ESTABLISHED" not in serving.kill().stdout


def test_a_request_is_still_repeated_after_its_receipt(hosts):
    server, client = hosts
    cable = Cable(server, server.ipv4, client.ipv4)
    client.start(client.verbena_run("rping", "-c", "-a", server.ipv4))
    request = cable.receive(MANAGEMENT_QPN)
    deth, mad = request.body[: DETH.size], request.body[DETH.size :]
    # An MRA: our id, theirs, what it answers, and the longest timeout there is.
    receipt = mad[:17] + b"\x11" + mad[18:24] + b"ours" + mad[24:28] + bytes([0, 31 << 3])
    cable.send(replace(request, body=deth + receipt.ljust(len(mad), b"\0")))
    for _ in range(2):
        assert cable.receive(MANAGEMENT_QPN).body == request.body


def test_a_port_without_a_listener_rejects(hosts):
    server, client = hosts
    elsewhere = server.start(server.verbena_run("rping", "-s", "-a", server.ipv4, "-p", 1234))
    wait_for_cm_listener(server, elsewhere)
    result = client.run(client.verbena_run("rping", "-c", "-a", server.ipv4, "-C", 1))
    assert "RDMA_CM_EVENT_REJECTED, error 8" in result.stderr


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_udaddy(hosts, family):
    address = getattr(hosts[0], family)
    for side in run_cm_between(hosts, ["udaddy", "-b", address], ["udaddy", "-s", address]):
        assert "data transfers complete" in side.stdout


def test_mckey(hosts):
    listening, sending = hosts
    mckey = ["stdbuf", "-oL", "mckey", "-m", "239.1.1.1", "-b"]
    receiver = listening.start(listening.verbena_run(*mckey, listening.ipv4))
    receiver.wait_for_output("joined dgid")
    sender = sending.start(sending.verbena_run(*mckey, sending.ipv4, "-s"))
    for side in finish_pair(receiver, sender):
        assert "data transfers complete" in side.stdout


def remote_shell(host):
    """Stands in for ssh: a program that has a shell on the host run one command."""
    pipe, agent = host.home / "commands", host.home / "agent"
    os.mkfifo(pipe)
    host.give(pipe)
    agent.write_text(f'#!/bin/sh\nshift\necho "$*" >{pipe}\n')
    agent.chmod(0o755)
    host.start(["sh", pipe])
    return agent


def run_mpi_with_two_ranks_on_each_host(hosts, transport):
    near, far = hosts
    placement = [
        *("--host", f"{near.ipv4}:2,{far.ipv4}:2", "--leave-session-attached"),
        *mca(plm_rsh_agent=remote_shell(far), oob_tcp_if_include=INTERFACE),
    ]
    rank = near.verbena_run(near.build / "tests/middleware/mpi_check")
    result = near.run(mpirun(transport, 4, rank, placement)).check()
    passed = re.findall(r"^rank (\d) of 4 passed", result.stdout, re.MULTILINE)
    assert sorted(passed) == list("0123"), str(result)
    for host in hosts:
        assert sum(report["send"]["requests"] > 0 for report in host.traffic.reports()) == 2


@pytest.mark.parametrize("transport", ["ucx", "libfabric"])
def test_mpi_with_two_ranks_on_each_host(hosts, transport):
    run_mpi_with_two_ranks_on_each_host(hosts, transport)


def test_libfabric_between_containers_that_share_a_fabric_sends_no_packet(hosts):
    hosts[1].environment["VERBENA_DIR"] = hosts[0].fabrics
    for host in hosts:
        host.node.lose(100)
    run_mpi_with_two_ranks_on_each_host(hosts, "libfabric")
    assert [host.node.lost() for host in hosts] == [0, 0]
