"""Every transport between two hosts, on a good cable and on a bad one."""

import pytest

from harness.sandbox import DEFAULT, Configuration
from tests.wire.puppet import (
    ERROR,
    FLUSHED,
    GRH,
    MULTICAST_QPN,
    RC,
    REMOTE_ACCESS_ERROR,
    RETRIES_EXCEEDED,
    SUCCESS,
    UC,
    UD,
    XRC,
    Puppet,
    Remote,
    Work,
    connect,
    pair,
)
from tests.wire.workload import TRANSFERS, Stream, expect_atomics, expect_transfer
from tools.network import INTERFACE

KINDS = {"rc": RC, "uc": UC, "ud": UD, "xrc": XRC}
STREAM_BYTES = 8 << 20
# 17 ms for each of 8 tries.
SHORT_TIMEOUT = 12
each_family = pytest.mark.parametrize("family", ["ipv4", "ipv6"])


@each_family
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_every_operation_around_the_mtu(hosts, kind, family):
    one, other = pair(hosts, kind, family)
    mtu = one.mtu
    lengths = [0, 1, 2, 3, mtu - 1, mtu] + ([] if kind == UD else [mtu + 1, 2 * mtu, 5 * mtu + 7])
    for work in TRANSFERS[kind]:
        for length in lengths:
            expect_transfer(one, other, work, length)
    expect_transfer(other, one)
    if kind in (RC, XRC):
        expect_atomics(one, other)


@pytest.mark.parametrize(("mtu", "active"), [(1500, 1024), (4096, 2048), (9000, 4096)])
def test_the_active_mtu_follows_the_interface(hosts, active):
    one, other = pair(hosts, family="ipv6")
    assert one.mtu == active
    expect_transfer(one, other, Work.WRITE_WITH_IMMEDIATE, active)


@pytest.mark.parametrize(
    "configuration",
    [DEFAULT, Configuration("copy", denied=True), Configuration(sanitized=True)],
    ids=str,
)
def test_streams_in_both_directions(hosts):
    # The second process of each host is served by the first one's thread, or serves it.
    streams = [Stream(*pair(ends, size=STREAM_BYTES), seed=1) for ends in (hosts, hosts[::-1])]
    for stream in [stream.post() for stream in streams]:
        stream.check()


def test_a_target_that_makes_no_calls_is_served(hosts):
    one, other = pair(hosts)
    one.put(0, b"there and back")
    one.perform(Work.WRITE, 0, 14, to=100)
    one.perform(Work.READ, 200, 14, to=100)
    assert one.get(200, 14) == b"there and back"
    expect_atomics(one, other)


def test_a_sender_that_makes_no_calls_still_retransmits(hosts):
    one, other = pair(hosts, timeout=15)
    hosts[1].node.lose(100)
    one.post(Work.SEND, 0, 8)
    one.process.wait_until(hosts[1].node.lost, "sent a packet")
    other.receive(0, 8)
    hosts[1].node.lose(0)
    assert other.received().status == SUCCESS


def test_a_send_waits_for_its_receive(hosts):
    one, other = pair(hosts)
    one.put(0, b"patience")
    one.post(Work.SEND, 0, 8)
    expect_transfer(other, one, Work.READ, data=b"patience")
    assert one.sent(seconds=0) is None
    other.receive(100, 8)
    assert (one.sent().status, other.received().status) == (SUCCESS, SUCCESS)
    assert other.get(100, 8) == b"patience"


def test_a_send_invalidates_a_window(hosts):
    one, other = pair(hosts)
    rkey = other.bind_window()
    one.perform(Work.WRITE, 0, 8, rkey=rkey)
    other.receive(0, 8)
    one.perform(Work.SEND_WITH_INVALIDATE, 0, 8, operands=[rkey])
    assert other.received().immediate == rkey
    one.post(Work.WRITE, 0, 8, rkey=rkey)
    assert one.sent().status == REMOTE_ACCESS_ERROR


@pytest.mark.parametrize(("family", "group"), [("ipv4", "239.1.1.1"), ("ipv6", "ff0e::1:2")])
def test_multicast_reaches_each_member_once(hosts, family, group):
    near, far = hosts
    sender, outsider, *members = (
        Puppet(host, UD, address=getattr(host, family)) for host in (near, far, near, far, far)
    )
    for puppet in outsider, *members:
        puppet.connect(sender.remote)
        for _ in range(3):
            puppet.receive(0, 100)
    for member in members:
        member.join(group)
    sender.connect(Remote(group, qpn=MULTICAST_QPN))
    for message in b"first", b"the second":
        sender.put(0, message)
        sender.perform(Work.SEND, 0, len(message))
        for member in members:
            assert member.received()[:3] == (SUCCESS, 0, GRH + len(message))
            assert member.get(GRH, len(message)) == message
    assert outsider.received(seconds=0) is None


@pytest.mark.parametrize(
    ("kind", "family", "singly"),
    [(RC, "ipv4", True), (RC, "ipv4", False), (RC, "ipv6", True), (XRC, "ipv4", True)],
    ids=["rc", "rc-batches", "rc-ipv6", "xrc"],
)
def test_five_percent_loss_loses_nothing(hosts, kind, family, singly):
    for host in hosts:
        host.node.lose(5)
        if singly:
            host.node.send_packets_singly()
    one, other = pair(hosts, kind, family, size=STREAM_BYTES, timeout=14)
    Stream(one, other, seed=2).post().check()
    assert sum(host.node.lost() for host in hosts) > 0


@pytest.mark.parametrize("deaf", [0, 1], ids=["answers-lost", "requests-lost"])
def test_a_partition_exhausts_the_retries(hosts, deaf):
    one, other = pair(hosts, timeout=SHORT_TIMEOUT)
    hosts[deaf].node.lose(100)
    one.post(Work.FETCH_AND_ADD, 8, 8, to=0, operands=[1])
    one.post(Work.WRITE, 16, 8)
    assert [one.sent().status, one.sent().status] == [RETRIES_EXCEEDED, FLUSHED]
    assert one.state() == ERROR

    hosts[deaf].node.lose(0)
    connect(one, other)
    one.perform(Work.FETCH_AND_ADD, 8, 8, to=0, operands=[0])
    assert one.get(8, 8).strip(b"\0") == (b"\1" if deaf == 0 else b"")


def test_an_interface_that_goes_down_exhausts_the_retries(hosts):
    one, _ = pair(hosts, timeout=SHORT_TIMEOUT)
    hosts[0].node.configure(f"ip link set {INTERFACE} down")
    one.post(Work.WRITE, 0, 8)
    assert one.sent().status == RETRIES_EXCEEDED
