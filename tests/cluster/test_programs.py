"""Open MPI, UCX and the failover example, between nodes."""

import pytest

from tests.cluster.jobs import check_all_to_all
from tests.middleware.traffic import KINDS, Traffic
from tools.cluster import pair_on_nodes
from tools.launch import reserved_port

BOTH_LINKS = pytest.mark.parametrize("link", ["auto", "wire"])


@pytest.mark.parametrize(
    "isolation", ["namespaces", pytest.param("loopback", marks=pytest.mark.slow)]
)
def test_open_mpi_on_eight_nodes(sandbox, isolation):
    check_all_to_all(sandbox, sandbox.build / "bench/all_to_all", ["--isolation", isolation])


def test_ucx_uses_both_rails_unprompted(sandbox, cluster):
    size, count = 1 << 20, 10
    traffic = Traffic(sandbox)
    program = ["ucx_perftest", "-t", "tag_bw", "-s", size, "-n", count, "-w", 1]
    with reserved_port() as port:
        pair = pair_on_nodes("verbena", port, program, program)
        assert "Final:" in sandbox.run(cluster(*pair, flags=["--nics", 2])).check().stdout
    for device in "verbena0", "verbena1":
        counts = [report["devices"][device] for report in traffic.reports()]
        assert sum(each[kind]["bytes"] for each in counts for kind in KINDS) >= size * count / 3


@BOTH_LINKS
def test_every_node_writes_to_every_other(sandbox, cluster, link):
    traffic = Traffic(sandbox)
    program = [sandbox.build / "bench/scale_nodes", "meeting"]
    output = sandbox.output(cluster(*program, flags=["--nodes", 5, "--each", "--link", link]))
    assert output.startswith("[node1] connection ")
    assert [report["write"]["requests"] for report in traffic.reports()] == [5] * 5


def fail_over(sandbox, cluster, *arguments, link="auto"):
    flags = [
        "--nics",
        2,
        "--each",
        "--link",
        link,
        "--fault",
        "port-down:node=node2,rail=1,nth=300",
    ]
    result = sandbox.run(cluster(sandbox.build / "examples/failover", *arguments, flags=flags))
    assert "moving to the next rail" in result.stderr, str(result)
    return result


@BOTH_LINKS
def test_the_failover_example_loses_no_message(sandbox, cluster, link):
    result = fail_over(sandbox, cluster, link=link).check()
    assert "[node1] received 1000 of 1000 messages\n" in result.stdout
    assert "(failover) on node2: RETRY_EXC_ERR" in result.stderr


@pytest.mark.parametrize("isolation", ["namespaces"])
def test_its_twin_passes_on_a_healthy_network_and_is_caught_by_the_fault(sandbox, cluster):
    twin = [sandbox.build / "examples/failover", "--forget-flushed"]
    healthy = sandbox.output(cluster(*twin, flags=["--nics", 2, "--each"]))
    assert healthy == "[node1] received 1000 of 1000 messages\n"
    result = fail_over(sandbox, cluster, "--forget-flushed")
    assert result.status == 1 and "[node1] received 9" in result.stdout, str(result)
