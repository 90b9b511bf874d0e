"""Partitions and power-offs, and the keys that say where a rule applies."""

import json
import re
import signal
import time

import pytest

from harness.python import PYTHON
from tests.cluster.nodes import IMPATIENT, Nodes
from tests.wire.puppet import (
    GRH,
    MULTICAST_QPN,
    RETRIES_EXCEEDED,
    SUCCESS,
    UD,
    Puppet,
    Remote,
    Work,
    connect,
)

LINKS = ["auto", "wire"]
each_link = pytest.mark.parametrize("link", LINKS)
one_isolation = pytest.mark.parametrize("isolation", ["namespaces"])

ECHO = """
import socket
with socket.create_server(("", 7000)) as listener:
    print("listening", flush=True)
    with listener.accept()[0] as peer:
        while data := peer.recv(1):
            peer.send(data)
"""
# Gives each rule in turn, and says whether an echo comes after it.
CALL = """
import socket, subprocess, sys
peer = socket.create_connection(("node2", 7000))
for rule, seconds in zip(sys.argv[2::2], sys.argv[3::2]):
    subprocess.run([sys.argv[1], "fault", rule], check=True)
    peer.settimeout(float(seconds))
    peer.send(b".")
    try:
        print("echo" if peer.recv(9) else "closed")
    except TimeoutError:
        print("silence")
"""


def write(puppet):
    puppet.post(Work.WRITE, 0, 8)
    return puppet.sent().status


def said_by(puppet):
    return puppet.process.kill().stderr


def start_rping_server(node, *flags):
    server = node.launch("stdbuf", "-oL", "rping", "-s", "-d", "-a", node.ipv4, *flags)
    server.wait_for_output("rdma_listen")
    return server


@each_link
def test_a_partition_fails_the_pairs_across_it_until_it_heals(sandbox, isolation, link):
    nodes = Nodes(sandbox, isolation, link)
    one, two = nodes.pair(1, 2)
    bystander, _ = nodes.pair(1, 3)
    insider, _ = nodes.pair(2, 2)
    # Enough for the fast path to have learnt the peer.
    assert {write(one) for _ in range(20)} == {SUCCESS}
    connect(one, two, timeout=IMPATIENT)

    nodes.fault("partition:node=node2")
    start = time.monotonic()
    assert write(one) == RETRIES_EXCEEDED
    assert time.monotonic() - start >= 8 * 4.096e-6 * 2**IMPATIENT
    assert write(two) == RETRIES_EXCEEDED
    assert (write(bystander), write(insider)) == (SUCCESS, SUCCESS)

    nodes.fault("heal")
    connect(one, two)
    assert (write(one), write(two)) == (SUCCESS, SUCCESS)
    assert re.search(
        r"RETRY_EXC_ERR .*: node2 has been cut off from node1 since [\d.]+ m?s", said_by(one)
    )
    assert "injected fault" not in said_by(bystander)


@each_link
@one_isolation
def test_a_request_outlasts_a_short_partition(sandbox, isolation, link):
    nodes = Nodes(sandbox, isolation, link)
    one, two = nodes.pair(1, 2, timeout=22)
    one.put(0, b"patience")
    nodes.fault("partition:node=node1,peer=node2")
    one.post(Work.WRITE, 0, 8)
    time.sleep(0.1)
    assert (one.sent(0), two.get(0, 8)) == (None, bytes(8))
    nodes.fault("heal:node=node2,after=50ms")
    assert (one.sent().status, two.get(0, 8)) == (SUCCESS, b"patience")


@each_link
def test_a_request_is_executed_once_if_only_its_answer_is_lost(sandbox, isolation, link):
    nodes = Nodes(sandbox, isolation, link)
    one, two = nodes.pair(1, 2, timeout=IMPATIENT)
    nodes.fault("partition:node=node1,way=in")
    one.post(Work.FETCH_AND_ADD, 0, 8, operands=[5])
    two.post(Work.WRITE, 0, 8, to=8)
    assert (one.sent().status, two.sent().status) == (RETRIES_EXCEEDED, RETRIES_EXCEEDED)
    assert (two.get(0, 8), one.get(0, 16)) == ((5).to_bytes(8, "little"), bytes(16))
    assert "nothing from node2 has reached node1 since" in said_by(one)


@each_link
@pytest.mark.parametrize("isolation", ["loopback"])
def test_datagrams_do_not_cross_a_partition(sandbox, isolation, link):
    nodes = Nodes(sandbox, isolation, link)
    sender, receiver = nodes.pair(1, 2, UD)
    receiver.receive(0, 100)
    for rule, text in ("partition:node=node2", b"lost"), ("clear", b"kept"):
        nodes.fault(rule)
        sender.put(0, text)
        sender.perform(Work.SEND, 0, 4)
    assert (receiver.received().status, receiver.get(GRH, 4)) == (SUCCESS, b"kept")


@one_isolation
def test_a_multicast_reaches_only_the_members_on_its_side(sandbox, isolation):
    nodes, group = Nodes(sandbox, isolation), "239.1.2.3"
    sender, *members = (Puppet(nodes[number], UD) for number in (1, 2, 3))
    for puppet in sender, *members:
        puppet.connect(Remote(group, qpn=MULTICAST_QPN, rkey=1))
    for member in members:
        member.join(group)
        member.receive(0, 100)
    nodes.fault("partition:node=node1", "partition:node=node3", "heal:node=node1,peer=node3")
    sender.perform(Work.SEND, 0, 4)
    assert (members[0].received(0), members[1].received().status) == (None, SUCCESS)


def test_rdma_cm_finds_a_node_unreachable_and_connects_after_a_heal(sandbox):
    """The connection manager tries for 17 s, so the four clusters wait side by side."""
    runs = []
    for isolation in "namespaces", "loopback":
        for link in LINKS:
            nodes = Nodes(sandbox, isolation, link, flags=["--fault", "partition:node=node2"])
            server = start_rping_server(nodes[2], "-C", 3)
            client = nodes[1].verbena_run("rping", "-c", "-C", 3, "-v", "-a", nodes[2].ipv4)
            runs.append((nodes, server, client, sandbox.start(client)))
    for nodes, server, client, first_try in runs:
        said = first_try.wait().stderr
        assert "RDMA_CM_EVENT_UNREACHABLE" in said
        assert "node2 has been cut off from node1 since the start" in said
        nodes.fault("heal")
        assert sandbox.run(client).check().stdout.count("ping data") == 3
        server.wait()


@pytest.mark.parametrize(
    ("steps", "heard"),
    [
        (["partition:node=node2", 0.3, "heal", 60], "silence echo"),
        (["partition:node=node3", 60, "partition:rail=2", 60], "echo echo"),
        (["clear", 60, "power-off:node=node2", 0.3], "echo silence"),
    ],
    ids=["partition", "elsewhere", "power-off"],
)
def test_tcp_is_cut_too(sandbox, steps, heard):
    nodes = Nodes(sandbox, "namespaces", flags=["--nics", 2])
    nodes[2].launch(PYTHON, "-IS", "-c", ECHO).wait_for_output("listening")
    caller = nodes[1].launch(PYTHON, "-IS", "-c", CALL, sandbox.command, *steps)
    assert caller.wait().check().stdout.split() == heard.split()


@each_link
def test_a_node_loses_its_power_and_gets_it_back(sandbox, isolation, link):
    nodes = Nodes(sandbox, isolation, link)
    one, two = nodes.pair(1, 2, timeout=IMPATIENT)
    nodes.fault("power-off:node=node2")
    assert two.process.wait().status == 255
    assert write(one) == RETRIES_EXCEEDED
    assert "node2 has been powered off since" in said_by(one)
    assert nodes[2].launch("true").wait().status == 255
    nodes.fault("heal:node=node2")
    assert write(nodes.pair(1, 2)[0]) == SUCCESS


@one_isolation
def test_rdma_cm_hears_of_a_death_only_if_word_can_reach_it(sandbox, isolation):
    nodes = Nodes(sandbox, isolation, count=4)
    servers, clients = {}, {}
    for number in 2, 3, 4:
        servers[number] = nodes[1].launch(sandbox.build / "tests/tools/cm_idler", 7000 + number)
        servers[number].wait_for_output("listening")
        clients[number] = nodes[number].launch(
            sandbox.build / "tests/tools/cm_idler", 7000 + number, "node1"
        )
        servers[number].wait_for_output("ESTABLISHED")
    nodes.fault("power-off:node=node2", "partition:node=node3")
    for number in 3, 4:
        clients[number].send_signal(signal.SIGTERM)
        clients[number].wait()
    servers[4].wait_for_output("DISCONNECTED")
    assert servers[3].status() is None
    nodes.fault("heal")
    servers[3].wait_for_output("DISCONNECTED")
    time.sleep(0.5)
    assert "DISCONNECTED" not in servers[2].kill().stdout


@one_isolation
def test_a_rule_of_the_cluster_counts_from_its_start(sandbox, cluster):
    flags = ["--fault", "power-off:node=node1,after=300ms"]
    result = sandbox.run(cluster("sleep", 600, flags=flags))
    assert (result.status, result.stderr) == (255, "verbena: node1 has gone down\n")


@one_isolation
def test_a_cut_in_the_topology_can_heal(sandbox, isolation):
    (sandbox.home / "topology").write_text("nodes = 2\nnode1<->node2.cut = on\n")
    nodes = Nodes(sandbox, isolation, flags=["--topology", "topology"])
    one, two = nodes.pair(1, 2, timeout=IMPATIENT)
    assert write(one) == RETRIES_EXCEEDED
    nodes.fault("heal")
    assert write(connect(one, two)[0]) == SUCCESS


@one_isolation
def test_keys_choose_the_requests_that_a_rule_strikes(sandbox, isolation):
    nodes = Nodes(sandbox, isolation, flags=["--nics", 2])
    pairs = [nodes.pair(1, 2), nodes.pair(1, 3)]
    ends = [end for pair in pairs for end in pair]
    status = json.loads(sandbox.output(status_of(nodes)))
    pids = [process["pid"] for process in status["processes"]]
    for keys, struck in [
        ("node=NODE1", [0, 2]),
        ("peer=node1", [1, 3]),
        ("node=node1,peer=node3", [2]),
        ("rail=1,program=puppet", [0, 1, 2, 3]),
        ("rail=2", []),
        ("program=pup", []),
        (f"pid={pids[1]}", [1]),
    ]:
        nodes.fault("clear", f"complete:status=RETRY_EXC_ERR,{keys}")
        failed = []
        for i, end in enumerate(ends):
            connect(*pairs[i // 2])
            failed += [i] * (write(end) != SUCCESS)
        assert failed == struck, keys


def status_of(nodes):
    return [nodes.sandbox.command, "status", "--fabric", nodes.fabric, "--json"]


@one_isolation
def test_an_event_happens_only_on_its_node(sandbox, cluster):
    flags = ["--each", "--fault", "port-down:node=node2"]
    lines = sandbox.run(cluster("ibv_devinfo", flags=flags)).check().stdout.splitlines()
    assert [line.count("node2") for line in lines if "PORT_DOWN" in line] == [1]
    assert [line.count("node1") for line in lines if "PORT_ACTIVE" in line] == [1]


@one_isolation
@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("partition:node=node9", "use one of node1,node2"),
        ("drop:peer=node9", "use one of node1,node2"),
        ("partition:peer=10.1.0.2", "the name of a node"),
        ("partition:rail=2", "there is no rail 2"),
    ],
)
def test_a_rule_for_a_place_that_the_cluster_lacks_is_refused(sandbox, cluster, rule, advice):
    for command in cluster("true", flags=["--fault", rule]), cluster("verbena", "fault", rule):
        result = sandbox.run(command)
        assert result.status == 2
        assert advice in result.stderr
