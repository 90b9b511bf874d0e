"""`verbena run --trace`, and what it and `--stats` keep of a process that is killed."""

import signal
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from harness.refusal import SETUP, USAGE, assert_refused
from harness.sandbox import DEFAULT, NOBODY, RUNNER_IS_ROOT, WIRE, Configuration
from tests.middleware.hosts import NETWORKS, move_to_new_host
from tests.middleware.traffic import KINDS, Traffic
from tools import launch
from tools.mpi import mpirun
from tools.timeline import Timeline, track_of

TRACE = ["--trace", "trace.json"]
BOTH_LINKS = pytest.mark.parametrize("configuration", [DEFAULT, WIRE], ids=str)
GRH = 40


def scenarios(sandbox, *names, flags=TRACE, launcher=()):
    program = sandbox.build / "tests/tools/trace_scenarios"
    return sandbox.verbena_run(*launcher, program, *names, flags=flags)


def load(sandbox):
    return Timeline(sandbox.home / "trace.json")


def lengths(arrows):
    return [(post["args"]["bytes"], receive["args"]["bytes"]) for post, receive in arrows]


def eventually(sandbox, condition, what):
    """For what a watcher does, after the run's own processes have gone."""
    sandbox.start(["sleep", launch.TIMEOUT_SECONDS]).wait_until(condition, what)


@BOTH_LINKS
def test_a_qp_has_a_track_and_each_message_an_arrow(sandbox):
    pid, sender, receiver = map(int, sandbox.output(scenarios(sandbox, "few")).split())
    trace = load(sandbox)
    assert trace.is_complete
    assert trace.programs == {pid: "trace_scenarios"}
    assert lengths(trace.arrows()) == [(1, 1), (2, 2), (3, 3)]
    assert {tuple(trace.tracks[track_of(end)] for end in arrow) for arrow in trace.arrows()} == {
        (f"QP {sender:#x} RC", f"QP {receiver:#x} RC")
    }

    def names_on(qp):
        return [e["name"] for e in trace.slices if trace.tracks[track_of(e)] == f"QP {qp:#x} RC"]

    opening = ["create", "to INIT", "to RTR", "to RTS"]
    assert names_on(sender) == opening + 3 * ["post SEND", "SEND done", "poll send"]
    assert names_on(receiver) == opening + 3 * ["post receive", "receive", "poll receive"]
    assert [event["args"]["bytes"] for event in trace.of("registration")] == [65536, 65536]


def test_a_refused_or_aborted_request_is_no_post(sandbox):
    sandbox.output(scenarios(sandbox, "withdrawn"))
    trace = load(sandbox)
    assert [post["args"]["bytes"] for post in trace.of("post")] == [7]
    assert lengths(trace.arrows()) == [(7, 7)]
    assert trace.of("refusal")[-1]["name"].startswith("post refused: ")


@BOTH_LINKS
def test_the_newest_events_are_kept_within_the_size(sandbox):
    sandbox.output(scenarios(sandbox, "many", flags=[*TRACE, "--trace-size", 1]))
    trace = load(sandbox)
    assert 700_000 < (sandbox.home / "trace.json").stat().st_size <= 1_000_000
    assert not trace.is_complete
    kept = lengths(trace.arrows())
    assert kept == [(length, length) for length in range(3001 - len(kept), 3001)]
    assert len(kept) >= len(trace.of("receive")) - 1


@BOTH_LINKS
@pytest.mark.parametrize("program", ["ibv_rc_pingpong", "ibv_uc_pingpong", "ibv_ud_pingpong"])
def test_a_server_and_a_client_that_start_apart_share_a_file(sandbox, program):
    size = 500 if "_ud_" in program else 5000
    command = sandbox.verbena_run(program, "-g", 0, "-n", 20, "-s", size, "-e", flags=TRACE)
    launch.run_pair(command, start=sandbox.start)
    arrows = load(sandbox).arrows()
    assert lengths(arrows) == 40 * [(size, size + GRH * ("_ud_" in program))]
    assert all(post["pid"] != receive["pid"] for post, receive in arrows)
    assert all(one[1]["pid"] == other[0]["pid"] for one, other in pairwise(arrows))


def test_a_later_run_starts_the_file_afresh(sandbox):
    sandbox.output(scenarios(sandbox, "few"))
    sandbox.output(sandbox.verbena_run("true", flags=TRACE))
    assert load(sandbox).events == []


def test_a_program_that_is_killed_leaves_its_trace_and_its_line(sandbox):
    traffic = Traffic(sandbox)
    assert sandbox.run(scenarios(sandbox, "few", "killed")).status == -signal.SIGKILL
    assert len(load(sandbox).arrows()) == 3
    (report,) = traffic.reports()
    assert (report["send"], report["exited"]) == ({"requests": 3, "bytes": 6}, False)


def test_the_trace_is_written_even_if_the_command_is_killed_too(sandbox):
    run = sandbox.start(scenarios(sandbox, "few", "idle"))
    run.wait_for_output("idle")
    run.kill()
    path = sandbox.home / "trace.json"
    eventually(sandbox, lambda: path.read_text().endswith("]}\n"), "wrote the trace")
    assert len(load(sandbox).arrows()) == 3


def test_plain_stats_keep_the_pid_survive_a_kill_and_leave_nothing(sandbox):
    traffic = Traffic(sandbox)
    says_spool = ["sh", "-c", 'echo "$VERBENA_STATS_SPOOL"; exec "$@"', "sh"]
    run = sandbox.start(scenarios(sandbox, "few", "idle", flags=[], launcher=says_spool))
    run.wait_for_output("idle")
    spool = Path(run.kill().stdout.split()[0])
    assert spool.name.startswith("verbena-spool-")
    eventually(sandbox, lambda: not spool.exists(), "removed the spool")
    (report,) = traffic.reports()
    assert (report["pid"], report["exited"]) == (run.pid, False)
    assert report["devices"] == {"verbena0": {kind: report[kind] for kind in KINDS}}
    assert report["send"] == {"requests": 3, "bytes": 6}


@pytest.mark.parametrize("scenario", ["list", "batch"])
def test_a_provider_that_tells_nothing_is_counted_and_traced_by_its_verbs(sandbox, scenario):
    traffic = Traffic(sandbox)
    program = sandbox.build / "tests/tools/two_providers"
    sandbox.output(sandbox.verbena_run(program, scenario, flags=TRACE))
    (report,) = traffic.reports()
    assert report["devices"]["toy0"] == report["devices"]["verbena0"]
    assert report["write"]["requests"] == 6
    assert len(load(sandbox).of("post")) == len(load(sandbox).of("completion")) == 6


@pytest.mark.skipif(not RUNNER_IS_ROOT, reason="only root can become another user")
@pytest.mark.parametrize("configuration", [Configuration(root=True)], ids=str)
def test_a_process_of_another_user_is_traced_and_counted(sandbox):
    traffic = Traffic(sandbox)
    launcher = ["setpriv", "--reuid", NOBODY, "--regid", NOBODY, "--clear-groups"]
    sandbox.run(scenarios(sandbox, "few", "killed", launcher=launcher))
    assert len(load(sandbox).arrows()) == 3
    assert [report["send"]["requests"] for report in traffic.reports()] == [3]


def test_faults_and_findings_are_on_the_timeline(sandbox):
    flags = [*TRACE, "--check", "--fault", "fail:verb=ibv_post_recv"]
    sandbox.run(scenarios(sandbox, "few", flags=flags))
    (fault,) = load(sandbox).of("fault")
    assert "ibv_post_recv" in fault["name"]
    program = sandbox.build / "tests/tools/two_providers"
    sandbox.run(sandbox.verbena_run(program, "changed_buffer", flags=[*TRACE, "--check"]))
    assert load(sandbox).of("finding")[0]["name"].startswith("changed-buffer: ")


def test_cm_events_are_on_the_timeline(sandbox):
    client = ["rping", "-c", "-a", launch.LOOPBACK, "-C", 1]
    sandbox.run(sandbox.verbena_run(*client, flags=TRACE))
    assert [event["name"].partition(",")[0] for event in load(sandbox).of("cm")] == [
        f"RDMA_CM_EVENT_{name}" for name in ("ADDR_RESOLVED", "ROUTE_RESOLVED", "REJECTED")
    ]


def test_any_program_name_stays_text(sandbox):
    program = sandbox.home / 'a"b\\c\n\x1b[2J'
    program.symlink_to(sandbox.build / "tests/tools/trace_scenarios")
    sandbox.output(sandbox.verbena_run(program, "few", flags=TRACE))
    assert list(load(sandbox).programs.values()) == [program.name]


@pytest.mark.parametrize(
    ("flags", "status", "word"),
    [
        (["--trace", "/missing/trace"], SETUP, "/missing/trace"),
        (["--trace", ""], USAGE, "--trace"),
        ([*TRACE, "--trace-size", "0"], USAGE, "--trace-size"),
        (["--trace-size", "5"], USAGE, "needs --trace"),
        (["--timeout", "soon"], USAGE, "--timeout"),
    ],
)
def test_bad_options_are_refused_at_the_start(sandbox, flags, status, word):
    assert_refused(sandbox.run(sandbox.verbena_run("echo", "ran", flags=flags)), status, word)


@BOTH_LINKS
def test_four_mpi_ranks_have_every_arrow_and_count_of_their_statistics(sandbox):
    move_to_new_host(sandbox, NETWORKS["loopback"])
    traffic = Traffic(sandbox)
    job = mpirun("ucx", 4, [sandbox.build / "tests/middleware/mpi_check"])
    sandbox.run(sandbox.verbena_run(*job, flags=[*TRACE, "--trace-size", 200])).check()
    trace = load(sandbox)
    assert trace.is_complete

    traced, counted = Counter(), Counter()
    for event in trace.of("delivery"):
        traced[event["pid"], event["args"]["counts_as"], "requests"] += 1
        traced[event["pid"], event["args"]["counts_as"], "bytes"] += event["args"]["bytes"]
    for report in traffic.reports():
        for kind in KINDS:
            counted.update({(report["pid"], kind, unit): n for unit, n in report[kind].items()})
    assert +traced == +counted
    assert len({pid for pid, *_ in traced}) == 4

    arrows = trace.arrows()
    sent, dropped = Counter(), Counter()
    for post, receive in arrows:
        sender = trace.tracks[track_of(post)].split()
        assert receive["args"]["peer"] == sender[1]
        assert receive["args"]["bytes"] == post["args"]["bytes"] + GRH * (sender[2] == "UD")
        assert post["ts"] <= receive["ts"]
        sent[post["pid"]] += 1
    assert len({id(post) for post, _ in arrows}) == len(arrows) == len(trace.of("receive")) > 100

    # On the wire a datagram counts once it has left, even if its QP has gone by then.
    received = {id(post) for post, _ in arrows}
    for post in trace.of("post") if "--link" in sandbox.verbena_run() else ():
        if id(post) not in received and trace.tracks[track_of(post)].endswith("UD"):
            dropped[post["pid"]] += 1
    assert sent + dropped == +Counter({pid: counted[pid, "send", "requests"] for pid in sent})
