"""What `verbena status` and `verbena run --timeout` say of a program that hangs."""

import json
import re
from pathlib import Path

import pytest

from harness.sandbox import DEFAULT, WIRE

TIMED_OUT = 124


def hang(sandbox, *scenarios, flags=(), name=None):
    program = sandbox.build / "tests/tools/trace_scenarios"
    if name:
        (sandbox.home / name).symlink_to(program)
        program = sandbox.home / name
    return sandbox.start(sandbox.verbena_run(program, *scenarios, flags=flags))


def status(sandbox, *flags):
    return sandbox.output([sandbox.command, "status", *flags])


def only_wait(sandbox, process, cause):
    """Until the first attempt has failed, a request's cause is not known."""
    waits = []

    def is_seen():
        waits[:] = json.loads(status(sandbox, "--json"))["waits"]
        return any(cause in wait["cause"] for wait in waits)

    process.wait_until(is_seen, f"waited because {cause}")
    (wait,) = waits
    return wait


@pytest.mark.parametrize("configuration", [DEFAULT, WIRE], ids=str)
def test_a_send_waits_for_a_receive(sandbox):
    process = hang(sandbox, "few", "no_receive", "idle")
    wait = only_wait(sandbox, process, "has no receive posted")
    line = status(sandbox).splitlines()[-1]
    pid, sender, receiver = map(int, process.kill().stdout.split()[:3])
    assert (wait["pid"], wait["qp_num"], wait["thread"]) == (pid, sender, None)
    assert (wait["peer_pid"], wait["peer_qp_num"]) == (pid, receiver)
    assert re.fullmatch(
        rf"QP {sender:#x} of pid {pid} \(trace_scenarios\), SEND of 8 bytes, wr_id 0: "
        rf"QP {receiver:#x} of pid {pid} \(trace_scenarios\) has no receive posted, for [\d.]+ m?s",
        line,
    )


def test_a_send_waits_for_a_peer_that_is_not_ready(sandbox):
    process = hang(sandbox, "peer_reset", "no_receive", "idle")
    assert only_wait(sandbox, process, "is in state RESET")["pid"] == process.pid


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("few", "no CQ of its channel is armed"),
        ("armed", "no completion has come"),
    ],
)
def test_a_thread_sleeps_for_a_completion(sandbox, before, cause):
    process = hang(sandbox, before, "sleep_on_cq")
    wait = only_wait(sandbox, process, cause)
    assert wait["thread"] == process.pid
    assert wait["waiter"].endswith("in ibv_get_cq_event")


def test_a_listener_sleeps_for_a_connection(sandbox):
    process = sandbox.start(sandbox.verbena_run("rping", "-s", "-a", "127.0.0.1"))
    assert only_wait(sandbox, process, "no event")["waiter"].endswith("in rdma_get_cm_event")


def test_a_program_that_has_finished_its_work_waits_for_nothing(sandbox):
    hang(sandbox, "few", "idle").wait_for_output("idle")
    assert json.loads(status(sandbox, "--json"))["waits"] == []


def test_a_name_cannot_drive_the_terminal(sandbox):
    process = hang(sandbox, "no_receive", "idle", name="a\x1b[2J\nb")
    assert "a" in only_wait(sandbox, process, "has no receive posted")["waiter"]
    assert "\x1b" not in status(sandbox)


def test_a_timeout_says_what_hangs_and_ends_only_its_own_run(sandbox):
    bystander = hang(sandbox, "no_receive", "idle")
    bystander.wait_for_output("idle")
    program = sandbox.build / "tests/tools/trace_scenarios"
    script = '(setsid "$0" few no_receive idle &); exec sleep 1000'
    run = sandbox.verbena_run("sh", "-c", script, program, flags=["--timeout", "3s"])
    # The command inherits this child of the shell's, and has not started it.
    earlier = 'sleep 200 & echo $!; exec "$@"'
    process = sandbox.start(["sh", "-c", earlier, "sh", *run])
    process.wait_until(lambda: process.status() is not None, "timed out")
    process.wait_for_output("idle")
    sleepers = [path for path in Path("/proc").glob("[0-9]*") if is_in_group(path, process.pid)]
    result = process.wait()

    spared, pid, sender, receiver = map(int, result.stdout.split()[:4])
    assert result.status == TIMED_OUT
    assert sleepers == [Path(f"/proc/{spared}")]
    assert not is_in_group(Path(f"/proc/{pid}"), pid)
    assert bystander.status() is None
    assert f"pid {bystander.pid} " not in result.stderr
    assert f"QP {receiver:#x} of pid {pid} (trace_scenarios) has no receive posted" in result.stderr
    events = result.stderr.partition(f"last events of QP {sender:#x} of pid {pid}:\n")[2]
    assert re.search(r"post SEND, 8 bytes, wr_id 0\n.* ago: wait for a receive\n", events)


def is_in_group(process, group):
    try:
        state, _, found = (process / "stat").read_text().rpartition(")")[2].split()[:3]
    except OSError:
        return False
    return state != "Z" and int(found) == group


def test_a_run_that_ends_in_time_keeps_its_status(sandbox):
    result = sandbox.run(sandbox.verbena_run("sh", "-c", "exit 3", flags=["--timeout", "100s"]))
    assert (result.status, result.stderr) == (3, "")
