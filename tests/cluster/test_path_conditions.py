"""Latency, bandwidth, loss, reordering and corruption. Times have only lower bounds."""

import re
import time
from contextlib import contextmanager

import pytest

from tests.cluster.nodes import IMPATIENT, Machine, Nodes
from tests.wire.puppet import GRH, RC, RETRIES_EXCEEDED, SUCCESS, UC, UD, Puppet, Work, connect

LINKS = ["auto", "wire"]
SIZE = 1 << 16
PATTERN = bytes(range(256)) * (SIZE // 256)

pytestmark = pytest.mark.parametrize("link", LINKS)


@pytest.fixture
def nodes(sandbox, link):
    return Nodes(sandbox, "loopback", link)


def with_topology(sandbox, link, *lines):
    (sandbox.home / "topology").write_text("\n".join(["nodes = 3", *lines]))
    return Nodes(sandbox, "namespaces", link, flags=["--topology", "topology"])


@contextmanager
def lasting(seconds):
    start = time.monotonic()
    yield
    assert time.monotonic() - start >= seconds


def differing_bits(data, original):
    return (int.from_bytes(data, "little") ^ int.from_bytes(original, "little")).bit_count()


def idlers(nodes, sandbox):
    program = sandbox.build / "tests/tools/cm_idler"
    server = nodes[2].launch(program, 7000)
    server.wait_for_output("listening")
    return server, nodes[1].launch(program, 7000, "node2")


def test_latency_reaches_a_connection_that_is_in_use(nodes):
    one, two = nodes.pair(1, 2)
    for _ in range(20):
        one.perform(Work.WRITE, 0, 8)
    nodes.fault("latency:us=60000,jitter=10000,node=node2")
    two.receive(0, 8)
    with lasting(0.05):
        # The sender makes no call until the message is there.
        one.post(Work.SEND, 0, 8)
        two.received()
    assert one.sent().status == SUCCESS
    for work in Work.WRITE, Work.READ, Work.FETCH_AND_ADD:
        with lasting(0.05):
            one.perform(work, 0, 8)


def test_a_slow_path_holds_up_no_other_and_ends_with_clear(nodes):
    slow, _ = nodes.pair(1, 2, UC)
    quick, _ = nodes.pair(1, 3)
    later, _ = nodes.pair(1, 2)
    nodes.fault("latency:us=500000000,node=node1,peer=node2")
    slow.post(Work.WRITE, 0, 8)
    quick.perform(Work.WRITE, 0, 8)
    nodes.fault("clear")
    later.perform(Work.WRITE, 0, 8)
    assert slow.sent(0) is None


def test_a_path_that_is_slower_than_the_retries_fails_the_qp(nodes):
    one, _ = nodes.pair(1, 2, timeout=IMPATIENT)
    nodes.fault("latency:us=1000000")
    one.post(Work.WRITE, 0, 8)
    assert one.sent().status == RETRIES_EXCEEDED
    assert "a round trip to node2 takes 2.0 s" in one.process.kill().stderr


def test_datagrams_and_connections_feel_the_latency_of_a_topology(sandbox, link):
    nodes = with_topology(sandbox, link, "node1<->node2.latency_us = 100000")
    sender, receiver = nodes.pair(1, 2, UD)
    receiver.receive(0, 100)
    with lasting(0.1):
        sender.post(Work.SEND, 0, 8)
        receiver.received()
    server, _ = idlers(nodes, sandbox)
    # The REQ, the REP and the RTU.
    with lasting(0.25):
        server.wait_for_output("ESTABLISHED")


@pytest.mark.parametrize("work", [Work.WRITE, Work.READ], ids=lambda work: work.name)
def test_a_path_has_a_bandwidth(sandbox, link, work):
    nodes = with_topology(sandbox, link, "*<->node1.gbps = 0.01")
    pairs = [nodes.pair(number, 1) for number in (2, 3)]
    for pair in pairs:
        pair[work == Work.READ].put(0, PATTERN)
    with lasting(2 * 8 * SIZE / 1e7):
        for one, _ in pairs * 2:
            one.post(work, 0, SIZE)
        assert [one.sent().status for one, _ in pairs * 2] == [SUCCESS] * 4
    assert [pair[work == Work.WRITE].get(0, SIZE) for pair in pairs] == [PATTERN] * 2


def test_a_lossy_path_loses_datagrams_and_rc_recovers(sandbox, link):
    nodes = with_topology(sandbox, link, "node1->node2.loss = 100%", "node1->node3.loss = 2%")
    sender, receiver = nodes.pair(1, 2, UD)
    for end in sender, receiver:
        end.receive(0, 100)
        end.perform(Work.SEND, 0, 8)
    assert (sender.received().status, receiver.received(0)) == (SUCCESS, None)
    doomed, _ = nodes.pair(1, 2, timeout=IMPATIENT)
    doomed.post(Work.WRITE, 0, 8)
    one, three = nodes.pair(1, 3, mtu=256, timeout=16)
    one.put(0, PATTERN)
    one.perform(Work.WRITE, 0, SIZE)
    assert (three.get(0, SIZE), doomed.sent().status) == (PATTERN, RETRIES_EXCEEDED)


def test_corruption_flips_one_bit_and_reports_success(nodes):
    one, two = nodes.pair(1, 2)
    one.put(0, PATTERN)
    for _ in range(20):
        one.perform(Work.WRITE, 0, SIZE)
    nodes.fault("corrupt:node=node1,every=2")
    for work in Work.WRITE, Work.SEND:
        for flipped in 0, 1:
            two.receive(0, SIZE)
            one.perform(work, 0, SIZE)
            assert differing_bits(two.get(0, SIZE), PATTERN) == flipped
    assert one.get(0, SIZE) == PATTERN
    assert re.search(r"has bit \d of byte \d+ flipped", one.process.kill().stderr)


def test_a_datagram_is_passed_and_another_is_corrupted(nodes):
    sender, receiver = nodes.pair(1, 2, UD)
    sender.put(0, b"one two ")
    nodes.fault("reorder:nth=1,us=500000000", "corrupt:nth=2")
    for i in range(2):
        receiver.receive(100 * i, 100)
    for i in range(2):
        sender.perform(Work.SEND, 4 * i, 4)
    receiver.received()
    assert (differing_bits(receiver.get(GRH, 4), b"two "), receiver.received(0)) == (1, None)
    # What is still on its way does not end with its sender.
    sender.exit()
    receiver.received()
    assert receiver.get(100 + GRH, 4) == b"one "


def test_a_late_datagram_arrives_by_itself(nodes):
    sender, receiver = nodes.pair(1, 2, UD)
    nodes.fault("reorder:us=50000")
    receiver.receive(0, 100)
    with lasting(0.05):
        sender.perform(Work.SEND, 0, 4)
        assert receiver.received().length == GRH + 4


@pytest.mark.parametrize(("kind", "arrivals"), [(RC, [0, 1]), (UC, [1])], ids=["RC", "UC"])
def test_rc_hides_reordering_and_uc_loses_the_message(nodes, kind, arrivals):
    one, two = nodes.pair(1, 2, kind, mtu=256)
    nodes.fault("reorder:nth=1,us=500000000" if kind == UC else "reorder:nth=1")
    for i in range(2):
        two.receive(0, 1000)
        one.post(Work.SEND_WITH_IMMEDIATE, 0, 1000, operands=[i])
    assert [two.received().immediate for _ in arrivals] == arrivals
    assert "is out of order" in one.process.kill().stderr


def test_rules_strike_the_messages_of_the_connection_manager(sandbox, nodes):
    nodes.fault("drop:node=node2,nth=1", "corrupt:opcode=CM,node=node1", "drop:nth=1", "corrupt")
    server, client = idlers(nodes, sandbox)
    server.wait_for_output("ESTABLISHED")
    client.wait_for_output("ESTABLISHED 42")
    served = server.kill()
    assert (int(re.search(r"CONNECT_REQUEST (\d+)", served.stdout)[1]) ^ 42).bit_count() == 1
    assert re.findall(r"--fault (.*)\)", served.stderr) == ["drop:node=node2,nth=1"]


def test_outside_a_cluster_a_run_keeps_its_paths_to_itself(sandbox, link):
    cut = Machine(sandbox, "--link", link, "--fault", "partition")
    plain = Machine(sandbox, "--link", link)
    slowed = Machine(sandbox, "--link", link, "--fault", f"latency:us=50000,peer={plain.ipv4}")
    pairs = [connect(Puppet(end), Puppet(end)) for end in (slowed, plain)]
    lonely, _ = connect(Puppet(cut), Puppet(plain), timeout=IMPATIENT)
    lonely.post(Work.WRITE, 0, 8)
    with lasting(0.05):
        pairs[0][0].perform(Work.WRITE, 0, 8)
    pairs[1][0].perform(Work.WRITE, 0, 8)
    assert lonely.sent().status == RETRIES_EXCEEDED


def test_outside_a_cluster_a_process_can_be_cut_off(sandbox, link):
    machine = Machine(sandbox, "--link", link)
    one, two = connect(Puppet(machine), Puppet(machine), timeout=IMPATIENT)
    bystander, _ = connect(Puppet(machine), Puppet(machine))
    sandbox.output([sandbox.command, "fault", f"partition:pid={two.process.pid}"])
    for end in one, two, bystander:
        end.post(Work.WRITE, 0, 8)
    statuses = [end.sent().status for end in (one, two, bystander)]
    assert statuses == [RETRIES_EXCEEDED, RETRIES_EXCEEDED, SUCCESS]
    refused = sandbox.run([sandbox.command, "fault", "partition:pid=1"])
    assert (refused.status, "process 1 has no device open" in refused.stderr) == (2, True)
