"""What a node has, `verbena on`, `--each`, and the way without namespaces."""

import re
import signal
from pathlib import Path

import pytest

from harness.refusal import NOT_FOUND, SETUP, USAGE, assert_refused
from tests.middleware.traffic import Traffic

ONE_WAY = pytest.mark.parametrize("isolation", ["namespaces"])
NETWORKS = {"namespaces": 10, "loopback": 127}


def on_each(sandbox, cluster, script, flags=()):
    """The lines that each node prints."""
    lines = {}
    for line in sandbox.output(cluster("sh", "-ec", script, flags=["--each", *flags])).splitlines():
        node, text = re.fullmatch(r"\[([\w-]+)\] (.*)", line).groups()
        lines.setdefault(node, []).append(text)
    return lines


def test_each_node_has_its_name_and_rank_and_the_user_stays(sandbox, cluster, isolation):
    script = """echo $(hostname) $(uname -n) $(id -u) \\
        $VERBENA_RANK $VERBENA_SIZE $VERBENA_FIRST_ADDRESS"""
    first = f"{NETWORKS[isolation]}.1.0.1"
    assert on_each(sandbox, cluster, script, ["--nodes", "a,b,c"]) == {
        name: [f"{name} {name} {sandbox.uid} {rank} 3 {first}"] for rank, name in enumerate("abc")
    }


def test_nic_k_of_every_node_is_on_rail_k(sandbox, cluster, isolation):
    script = """cd /sys/class/infiniband
        for device in *; do echo $(cat $device/ports/1/gids/0 $device/node_guid); done"""
    nodes = on_each(sandbox, cluster, script, ["--nics", 2])
    for node in 1, 2:
        assert [line.split()[0][-9:] for line in nodes[f"node{node}"]] == [
            f"{NETWORKS[isolation]:02x}{rail:02x}:{node:04x}" for rail in (1, 2)
        ]
    assert len({line.split()[1] for lines in nodes.values() for line in lines}) == 4


def test_names_resolve_on_every_node(sandbox, cluster, isolation):
    script = "for name in node1 node2-rail2; do getent ahostsv4 $name | sed 's/ .*//; q'; done"
    addresses = [f"{NETWORKS[isolation]}.{end}" for end in ("1.0.1", "2.0.2")]
    nodes = on_each(sandbox, cluster, script, ["--nics", 2])
    assert nodes == {"node1": addresses, "node2": addresses}


@ONE_WAY
def test_a_node_has_its_own_interfaces_and_the_host_keeps_its_own(sandbox, cluster):
    nodes = on_each(sandbox, cluster, "ls /sys/class/net", ["--nics", 2])
    assert nodes == {"node1": ["eth0", "eth1", "lo"], "node2": ["eth0", "eth1", "lo"]}

    before = sorted(Path("/sys/class/net").iterdir())
    sandbox.start(cluster("sh", "-c", "echo up; sleep 600")).wait_for_output("up")
    assert sorted(Path("/sys/class/net").iterdir()) == before


def test_every_node_has_its_own_rdma_ports(sandbox, cluster):
    script = """
        for node in node2 node3; do verbena on $node -- rping -s -p 7000 -C 1 & done
        for node in node2 node3; do
            until rping -c -a $node -p 7000 -C 1 -V; do sleep 0.05; done
        done
        wait"""
    traffic = Traffic(sandbox)
    sandbox.run(cluster("sh", "-c", script, flags=["--nodes", 3])).check()
    served = [report["node"] for report in traffic.reports() if report["read"]["requests"]]
    assert sorted(served) == ["node2", "node3"]


@ONE_WAY
@pytest.mark.parametrize(("script", "status"), [("exit 7", 7), ("kill $$", -signal.SIGTERM)])
def test_the_status_is_the_programs(sandbox, cluster, script, status):
    assert sandbox.run(cluster("sh", "-c", script)).status == status
    assert sandbox.run(cluster("verbena", "on", "node2", script)).status == status


@ONE_WAY
def test_a_signal_reaches_the_program(sandbox, cluster):
    script = "trap 'exit 5' TERM; echo ready; while :; do sleep 0.05; done"
    process = sandbox.start(cluster("verbena", "on", "node2", script))
    process.wait_for_output("ready")
    process.send_signal(signal.SIGTERM)
    assert process.wait().status == 5


def test_on_hands_over_words_input_directory_and_environment(sandbox, cluster):
    script = """mkdir here; cd here; export WORD=given
        verbena on node2 -- printf '%s|' 'a  b' '$WORD' ''
        verbena on NODE2 echo '$WORD' '$(hostname)' '${PWD##*/}' '$(cat)'"""
    output = sandbox.output(cluster("sh", "-c", script), stdin="typed")
    assert output == "a  b|$WORD||given node2 here typed\n"


def test_on_takes_an_address_or_a_name_on_a_rail(sandbox, cluster, isolation):
    script = f"verbena on {NETWORKS[isolation]}.1.0.2 hostname; verbena on node2-rail2 hostname"
    assert sandbox.output(cluster("sh", "-c", script, flags=["--nics", 2])) == "node2\nnode2\n"


def test_on_works_from_outside_with_the_fabrics_name(sandbox, cluster):
    fabric = ["--fabric", "mine"]
    sandbox.start(cluster("sh", "-c", "echo up; sleep 600", flags=fabric)).wait_for_output("up")
    output = sandbox.output(["verbena", "on", *fabric, "node2", "hostname; ibv_devices"])
    assert output.startswith("node2\n") and "verbena0" in output
    assert_refused(sandbox.run(cluster("true", flags=fabric)), SETUP, "has a cluster already")


@ONE_WAY
def test_the_first_copy_to_fail_ends_the_others(sandbox, cluster):
    script = '[ "$VERBENA_RANK" = 1 ] || sleep 600; printf unfinished >&2; exit 3'
    result = sandbox.run(cluster("sh", "-c", script, flags=["--each"]))
    assert result.status == 3
    assert sorted(result.stderr.splitlines()) == [
        "[node2] unfinished",
        "verbena: the program on node2 failed with status 3",
    ]


@ONE_WAY
@pytest.mark.parametrize(
    ("flags", "program", "status", "mention"),
    [
        ("--nodes 0", "true", USAGE, "1 to 1000"),
        ("--nodes 1001", "true", USAGE, "1 to 1000"),
        ("--nodes a,A", "true", USAGE, "two nodes called"),
        ("--nodes a,b_c", "true", USAGE, "not a node's name"),
        ("--nics 17", "true", USAGE, "1 to 16"),
        ("--isolation none", "true", USAGE, "auto, namespaces or loopback"),
        ("--netdev lo", "true", USAGE, "leave out --netdev"),
        ("--real", "true", USAGE, "leave out --real"),
        ("--profile infiniband", "true", USAGE, "InfiniBand"),
        ("", "absent", NOT_FOUND, "absent"),
        ("", "verbena cluster true", USAGE, "a cluster already"),
        ("", "verbena on node3 true", USAGE, "no node 'node3'"),
        ("", "verbena on node2", USAGE, "give a node and a program"),
        ("--require-traffic", "true", 98, "no request"),
    ],
)
def test_refusals(sandbox, cluster, flags, program, status, mention):
    assert_refused(sandbox.run(cluster(*program.split(), flags=flags.split())), status, mention)


def test_on_needs_a_cluster(sandbox):
    assert_refused(sandbox.run([sandbox.command, "on", "node1", "true"]), SETUP, "no cluster")


def without_namespaces(sandbox, *arguments):
    """As under Docker's default seccomp filter."""
    deny = [sandbox.build / "tests/tools/deny", "unshare", "--"]
    return sandbox.run([*deny, sandbox.command, *arguments])


def test_where_namespaces_are_forbidden_one_line_says_what_is_lost(sandbox):
    program = sandbox.build / "examples/failover"
    result = without_namespaces(sandbox, "cluster", "--nics", 2, "--each", program).check()
    assert result.stdout == "[node1] received 1000 of 1000 messages\n"
    assert re.fullmatch(r"verbena: .*share one network stack.*TCP.*\n", result.stderr)

    insisting = without_namespaces(sandbox, "cluster", "--isolation", "namespaces", "true")
    assert_refused(insisting, SETUP, "cannot make namespaces")


def test_doctor_says_so_too(sandbox):
    report = without_namespaces(sandbox, "doctor").check().stdout
    assert re.search(r"^limited +namespaces .*share one network stack", report, re.M)
    assert re.search(r"^ok +namespaces ", sandbox.output([sandbox.command, "doctor"]), re.M)
