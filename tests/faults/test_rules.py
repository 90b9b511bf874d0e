"""The format of rules, the ways to give them, and stock programs under them."""

import re
from pathlib import Path

import pytest

from harness.cm import wait_for_cm_listener
from tools import launch


def allocations(sandbox, *flags):
    program = sandbox.build / "tests/tools/allocate_pds"
    return sandbox.run(sandbox.verbena_run(program, flags=flags)).check()


def failures(result):
    return [number for number, mark in enumerate(result.stdout, start=1) if mark == "x"]


def test_rules_add_up_and_each_is_announced(sandbox):
    rules = ["fail:verb=ibv_alloc_pd,nth=2", " FAIL : Verb = IBV_alloc_PD , every = 30 "]
    result = allocations(sandbox, *(f"--fault={rule}" for rule in rules))
    assert failures(result) == [2, 30, 60]
    assert result.stderr.count("injected fault: ibv_alloc_pd fails") == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_another_system(sandbox, encoding):
    text = "# Plan\r\n\r\nFail:verb=ibv_alloc_pd, nth=3 # why\r\nfail:verb=ibv_alloc_pd,nth=0x10"
    (sandbox.home / "rules").write_text(text, encoding=encoding, newline="")
    assert failures(allocations(sandbox, "--faults", "rules")) == [3, 16]


def test_an_empty_file_does_not_pass_for_a_run_with_faults(sandbox):
    (sandbox.home / "rules").write_text("# None yet\n")
    assert allocations(sandbox, "--faults", "rules").stderr == "verbena: rules has no rule\n"


def test_the_seed_that_a_run_prints_replays_it(sandbox):
    rule = ["--fault", "fail:verb=ibv_alloc_pd,rate=50%"]
    first = allocations(sandbox, *rule)
    seed = int(re.search(r"--seed (\d+)", first.stderr)[1])
    assert allocations(sandbox, "--seed", seed, *rule).stdout == first.stdout
    assert allocations(sandbox, *rule, "--seed", seed + 1).stdout != first.stdout


@pytest.mark.parametrize(
    "limit", ["rate=0", "after=1000s", "device=verbena1", "rail=2", "pid=1", "program=a"]
)
def test_a_rule_that_does_not_apply(sandbox, limit):
    result = allocations(sandbox, "--fault", f"fail:verb=ibv_alloc_pd,{limit}")
    assert (failures(result), result.stderr) == ([], "")


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        ("explode", "port-down"),
        ("fail", "verb=ibv_reg_mr"),
        ("fail:verb=ibv_create_pq", "such as ibv_create_"),
        ("fail:verb=ibv_reg_mr,errno=ENOPE", "ENOMEM"),
        ("fail:verb=ibv_reg_mr,qp=5", "leave out qp"),
        ("fail:verb=ibv_reg_mr,opcode=send", "verb=ibv_post_send"),
        ("complete:status=SUCCESS", "RETRY_EXC_ERR"),
        ("drop:rate=1.5", "0 to 1"),
        ("drop:rate=nan", "0 to 1"),
        ("drop:rate", "key=value"),
        ("drop:nth=-1", "from 1"),
        ("drop:nth=1,nth=2", "twice"),
        ("drop:nth=1,rate=0.5", "only one"),
        ("drop:us=5", "nth, every, rate, after, device, qp, opcode, node, peer, rail, pid or"),
        ("drop:rail=1,device=verbena0", "only one of device and rail"),
        ("drop:peer=0.0.0.0", "leave the key out"),
        ("drop:program=/bin/true", "the name alone"),
        ("fail:verb=any,peer=10.0.0.1", "not a key"),
        ("partition:nth=1", "after, device, node"),
        ("partition:way=in", "such as node=node2"),
        ("partition:node=a,way=up", "both, out or in"),
        ("partition:node=a,peer=A", "two nodes"),
        ("power-off", "node=node2"),
        ("latency:jitter=5", "us=100"),
        ("bandwidth:gbps=fast", "0 for no limit"),
        ("bandwidth:gbps=1e9", "0 for no limit"),
        ("reorder:us=0", "us=1 or more"),
        ("complete:status=FATAL_ERR,opcode=CM", "drop, delay, reorder and corrupt"),
        ("drop:opcode=recv", "RDMA_WRITE"),
        ("delay", "us=500"),
        ("port-down:after=soon", "250ms"),
        ("port-down:device=eth0", "verbena0"),
        ("drop:nth=" + "0" * 300 + "1", "at most"),
    ],
    ids=lambda value: value[:32],
)
def test_a_bad_rule_is_named_with_its_line_and_what_is_valid(sandbox, rule, advice):
    (sandbox.home / "rules").write_text(f"port-up\n\n{rule}\n")
    result = sandbox.run(sandbox.verbena_run("echo", flags=["--faults", "rules"]))
    assert (result.status, result.stdout) == (2, "")
    assert result.stderr.startswith("verbena: rules:3: ")
    assert advice in result.stderr


@pytest.mark.parametrize("rule", ["power-off:node=node2", "drop:peer=node2"])
def test_only_a_cluster_has_nodes(sandbox, rule):
    result = sandbox.run(sandbox.verbena_run("echo", flags=["--fault", rule]))
    assert (result.status, result.stdout) == (2, "")
    assert "only a cluster has nodes" in result.stderr


def test_a_bad_variable_is_no_run_without_faults(sandbox):
    result = sandbox.run(sandbox.verbena_run("ibv_devices"), VERBENA_FAULTS="explode")
    assert result.status == 2
    assert "VERBENA_FAULTS: 'explode' is not a kind of fault" in result.stderr


def test_every_listed_call_can_be_failed(sandbox):
    listed = re.findall(
        r"^  ((?:ibv|rdma)_\w+)", sandbox.output([sandbox.command, "fault", "--list"]), re.MULTILINE
    )
    sources = (Path(__file__).parents[2] / "src").rglob("*.c")
    code = "".join(path.read_text() for path in sources if path.name not in ("rule.c", "values.c"))
    assert len(listed) > 90
    assert set(listed) == set(re.findall(r"VB_CALL_((?:ibv|rdma)_\w+)", code))


def test_pingpong_fails_in_its_own_error_path(sandbox):
    flags = ["--fault", "fail:verb=ibv_reg_mr,nth=1,errno=ENOMEM"]
    result = sandbox.run(sandbox.verbena_run("ibv_rc_pingpong", "-g", 0, flags=flags))
    assert result.status == 1
    assert "Couldn't register MR" in result.stderr


@pytest.mark.parametrize("link", ["auto", "wire"])
def test_pingpong_survives_loss_and_delay(sandbox, link):
    flags = ["--link", link, "--fault", "drop:nth=7", "--fault", "delay:us=200"]
    command = sandbox.verbena_run("ibv_rc_pingpong", "-g", 0, "-n", 20, flags=flags)
    _, client = launch.run_pair(command, start=sandbox.start)
    assert "20 iters" in client.stdout
    assert "a packet is lost" in client.stderr


def test_a_fault_reaches_running_programs_and_later_ones(sandbox):
    watcher = sandbox.start(sandbox.verbena_run("stdbuf", "-oL", "ibv_asyncwatch"))
    watcher.wait_for_output("async event FD")
    for rule, event, state in (("port-down", "ERR", "DOWN"), ("port-up", "ACTIVE", "ACTIVE")):
        sandbox.output([sandbox.command, "fault", rule])
        watcher.wait_for_output(f"IBV_EVENT_PORT_{event}")
        assert f"PORT_{state}" in sandbox.output(sandbox.verbena_run("ibv_devinfo"))


def test_the_flag_touches_only_its_own_run(sandbox):
    flags = ["--fault", "port-down:after=1ms"]
    watcher = sandbox.start(sandbox.verbena_run("stdbuf", "-oL", "ibv_asyncwatch", flags=flags))
    watcher.wait_for_output("IBV_EVENT_PORT_ERR")
    assert "PORT_ACTIVE" in sandbox.output(sandbox.verbena_run("ibv_devinfo"))


def test_rping_hears_that_its_device_is_gone(sandbox):
    server = sandbox.start(sandbox.verbena_run("rping", "-s", "-a", "127.0.0.1"))
    wait_for_cm_listener(sandbox, server)
    sandbox.output([sandbox.command, "fault", "device-fatal"])
    assert "device removal" in server.wait().stderr


def test_a_fault_needs_a_running_program(sandbox):
    result = sandbox.run([sandbox.command, "fault", "port-down"])
    assert result.status == 125
    assert "no program is running" in result.stderr
    assert not list(sandbox.fabrics.iterdir())
