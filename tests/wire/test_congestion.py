"""Crowds of QPs with Linux's usual socket buffers, and congestion notifications."""

from contextlib import ExitStack
from dataclasses import replace

import pytest

from tests.wire.cable import OUR_QPN, Cable
from tests.wire.hosts import EXCHANGE_PORT, Host
from tests.wire.packets import ACKNOWLEDGE, CNP, WRITE_ONLY, Packet
from tests.wire.puppet import FIRST_PSN, RETRIES_EXCEEDED, Puppet, Remote, Work, pair
from tools.network import STANDARD_MTU


def run_crowd(server, callers, qps):
    """Returns the bytes of payload."""
    program = server.build / "tests/tools/many_qps"
    leaks = {"ASAN_OPTIONS": "detect_leaks=0"}
    serving = server.start(server.verbena_run(program, qps, len(callers)), **leaks)
    serving.wait_for_listener(EXCHANGE_PORT)
    calls = [host.start(host.verbena_run(program, qps, server.ipv4), **leaks) for host in callers]
    results = [process.wait().check() for process in (*calls, serving)]
    assert [result.stderr for result in results] == [""] * len(results)
    return sum(int(result.stdout.split()[0]) for result in results[:-1])


@pytest.mark.parametrize("mtu", [STANDARD_MTU])
@pytest.mark.parametrize("loss", [0, 1], ids=["lossless", "lossy"])
def test_a_thousand_qps_between_two_hosts(hosts, loss):
    for host in hosts if loss else ():
        host.node.lose(loss)
    payload = run_crowd(hosts[0], hosts[1:], 1024)
    if loss:
        assert all(host.node.lost() for host in hosts)
    else:
        # The headers alone add up to 7%. The rest of the margin is for a very busy machine.
        assert payload < sum(host.node.bytes_sent() for host in hosts) < 1.5 * payload


@pytest.mark.parametrize("loss", [0, 1], ids=["lossless", "lossy"])
def test_three_senders_into_one_host(build, configuration, network, loss):
    with ExitStack() as stack:
        nodes = network.add_switch(4)
        server, *callers = (stack.enter_context(Host(build, configuration, n)) for n in nodes)
        for node in nodes if loss else ():
            node.send_packets_singly()
            node.lose(loss)
        run_crowd(server, callers, 300)
        assert not loss or all(node.lost() for node in nodes)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_a_marked_packet_is_answered_with_a_notification(hosts, family):
    ours, theirs = (getattr(host, family) for host in hosts)
    cable, target = Cable(hosts[0], ours, theirs), Puppet(hosts[1], address=theirs)
    target.connect(Remote(ours, OUR_QPN, OUR_QPN))
    write = Packet(WRITE_ONLY, target.remote.qpn, FIRST_PSN, bytes(16))
    assert cable.ask(write).opcode == ACKNOWLEDGE
    cable.mark_packets()
    assert cable.ask(replace(write, psn=FIRST_PSN + 1)) == Packet(CNP, OUR_QPN, 0, bytes(16))
    assert cable.receive().opcode == ACKNOWLEDGE

    cable.send(Packet(CNP, target.remote.qpn, 0, bytes(16)))
    assert cable.ask(replace(write, psn=FIRST_PSN + 2)).opcode == ACKNOWLEDGE
    target.exit()
    assert not +hosts[1].dropped()


def test_a_peer_whose_packets_arrive_is_not_called_unreachable(hosts):
    one, other = pair(hosts, timeout=14)
    other.connect(one.remote, timeout=0)
    hosts[1].node.lose(100)
    other.post(Work.WRITE, 0, 8)
    one.post(Work.WRITE, 0, 8)
    assert one.sent().status == RETRIES_EXCEEDED
    one.exit()
    assert "is sending packets, but none acknowledges" in one.process.wait().stderr
