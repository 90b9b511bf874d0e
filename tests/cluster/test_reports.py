"""Status, the trace, findings, `verbena explore` and `verbena sweep` tell the nodes apart."""

import json
import re

import pytest

pytestmark = pytest.mark.parametrize("isolation", ["namespaces"])


def test_status(sandbox, cluster):
    script = """
        verbena on node2 -- ibv_rc_pingpong -g 0 >/dev/null &
        until verbena status | grep -q INIT; do sleep 0.02; done
        verbena status --json; verbena status"""
    first, *tables = sandbox.output(cluster("sh", "-c", script)).splitlines()
    report = json.loads(first)
    for kind in "processes", "qps", "mrs":
        assert [row["node"] for row in report[kind]] == ["node2"]
    assert [line.split()[0] for line in tables if line] == ["NODE", "node2"] * 3


def test_the_trace_and_findings(sandbox, cluster):
    flags = ["--each", "--trace", "trace", "--report", "report"]
    sandbox.run(cluster(sandbox.build / "bench/scale_nodes", "meeting", flags=flags)).check()
    events = json.loads((sandbox.home / "trace").read_text())["traceEvents"]
    names = {event["args"]["name"] for event in events if event["name"] == "process_name"}
    assert names == {"node1: scale_nodes", "node2: scale_nodes"}
    # The program leaves its objects to the end of the process.
    nodes = re.findall(r'"node": "(\w+)"', (sandbox.home / "report").read_text())
    assert set(nodes) == {"node1", "node2"}


def test_explore_blames_the_requests_of_one_node(sandbox, cluster):
    job = cluster(sandbox.build / "examples/early_flag", flags=["--each"])
    result = sandbox.run([sandbox.command, "explore", "--hostile=qp-order", "--", *job])
    assert result.status == 1, str(result)
    (node,) = set(re.findall(r"of process \d+ on (\w+),", result.stdout))

    flags = re.search(r"Replay: +verbena run (.*) -- ", result.stdout)[1].split()
    replay = sandbox.run(cluster(sandbox.build / "examples/early_flag", flags=["--each", *flags]))
    assert f"the program on {node} failed" in replay.stderr, str(replay)
