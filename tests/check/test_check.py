"""What --check finds in the twins, how it reports that, and how the command ends."""

import json
import re
import shlex
import signal
import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from harness.cmocka import cases_in
from harness.refusal import SETUP, USAGE, assert_refused

CHECK_FAILED = 99
CHANGED = "error changed-buffer: the buffer of request 0x1 * (? bytes at *) changed before *"
UNMAPPED = "error unmapped-memory: ibv_post_*: 8 bytes at * were unmapped while registered*"
FULL = "unsignaled-queue: ibv_post_send: * is full of 4 unsignaled requests*"
SMALL = "warning small-cq: * can now add 4 completions to a CQ of 3 entries*"
DESTROYED = "error destroyed-object: {} was given {} destroyed {}".format
# Each case of test_twins.c, with all that is found in its buggy form.
FINDINGS = {
    "changed_buffer": [CHANGED],
    "changed_unsignaled_buffer": [CHANGED],
    "changed_buffer_of_a_batch": [CHANGED],
    "changed_buffer_that_is_not_inline": [CHANGED],
    "changed_buffer_after_a_reply": ["warning changed-buffer: * if the peer had already replied*"],
    "changed_last_byte_of_a_write": ["warning changed-buffer: * only in its last byte*"],
    "changed_last_byte_of_a_send": [CHANGED],
    "changed_buffer_in_a_loop": [CHANGED],
    "changed_buffer_in_a_child": [CHANGED],
    "unmapped_source": [UNMAPPED],
    "unmapped_target": [UNMAPPED],
    "freed_buffer": [UNMAPPED],
    "unsignaled_queue": [f"warning {FULL}"],
    "unsignaled_queue_that_refuses": [f"warning {FULL}", f"error {FULL}", "note refused: *full*"],
    "small_cq": [SMALL],
    "small_cq_that_overruns": [SMALL, "error small-cq: ibv_poll_cq: a CQ of 3 entries overran*"],
    "unacknowledged_completion_event": [
        "error unacknowledged-events: completion * 1 taken, 0 acknowledged; ibv_destroy_cq *"
    ],
    "unacknowledged_asynchronous_event": [
        "warning unacknowledged-events: asynchronous events of this QP: 1 taken, 0 acknowledged*"
    ],
    "destroyed_qp": [DESTROYED("ibv_post_send", "a", "QP")],
    "destroyed_cq": [DESTROYED("ibv_poll_cq", "a", "CQ")],
    "destroyed_ah": [DESTROYED("ibv_post_send", "a", "AH")],
    "destroyed_context": [DESTROYED("ibv_query_port", "a", "context")],
    "destroyed_lkey": [DESTROYED("ibv_post_send", "the lkey of a", "MR")],
    "destroyed_twice": [DESTROYED("ibv_dealloc_pd", "a", "PD")],
    "leak_at_close": ["warning leak: 3 CQs created here were still there when the device was *"],
    "leak_at_exit": ["warning leak: 1 context created here was still there at exit"],
    "leaked_cm_id": ["warning leak: 1 rdma_cm id created here was still there at exit"],
    "unacknowledged_cm_event": [
        "error unacknowledged-events: * 1 not acknowledged; rdma_destroy_id *"
    ],
    "refused_cm_call": ["note refused: rdma_connect failed *: * its address, but not its route"],
    "refused_call": ["note refused: ibv_query_port failed (Invalid argument): * no port 0*"],
}
REPORT = ["--report", "report.json"]


def twins(sandbox, case):
    return [sandbox.build / "tests/check/test_twins", case]


def run_buggy(sandbox, case, flags):
    result = sandbox.run(sandbox.verbena_run(*twins(sandbox, case), flags=flags), BUGGY=1)
    assert cases_in(result.stdout)["passed"] == [case], str(result)
    return result


def reported(sandbox):
    report = json.loads((sandbox.home / "report.json").read_text())
    assert report["version"] == 1
    return report["findings"]


def functions(stack):
    return " ".join(frame["function"] for frame in stack)


def test_nothing_is_found_in_the_fixed_twins(sandbox):
    result = sandbox.run(sandbox.verbena_run(*twins(sandbox, "*"), flags=REPORT)).check()
    assert sorted(cases_in(result.stdout)["passed"]) == sorted(FINDINGS)
    assert reported(sandbox) == []


@pytest.mark.parametrize("case", FINDINGS)
def test_a_buggy_twin(sandbox, case):
    result = run_buggy(sandbox, case, REPORT)
    found = reported(sandbox)
    # That program exits with all its objects.
    if case == "unacknowledged_asynchronous_event":
        found = [finding for finding in found if finding["check"] != "leak"]

    assert len(found) == len(FINDINGS[case]), str(result)
    for finding, expected in zip(found, FINDINGS[case], strict=True):
        assert fnmatchcase("{severity} {check}: {message}".format(**finding), expected)
        assert re.search("/(test_twins|librdmacm.so.1)$", finding["stack"][0]["module"])
        assert "run_suite" in functions(finding["stack"])
        heading = "verbena: {severity}: {message} [{check}, process {pid}]\n".format(**finding)
        innermost = [*finding["stack"][0]["inlined"], finding["stack"][0]][0]
        assert f"{heading}verbena:     #0 {innermost['function']} (" in result.stderr
    has_error = any(finding["severity"] == "error" for finding in found)
    assert result.status == (CHECK_FAILED if has_error else 0)


@pytest.mark.parametrize(
    ("case", "moments"),
    [
        ("changed_buffer", {"posted": "try_post"}),
        ("unmapped_source", {"unmapped": "unmapped_source"}),
        ("destroyed_qp", {"destroyed": "release", "created": "endpoint_open"}),
    ],
)
def test_earlier_moments_have_their_stacks(sandbox, case, moments):
    result = run_buggy(sandbox, case, REPORT)
    (finding,) = reported(sandbox)
    assert [related["event"] for related in finding["related"]] == list(moments)
    for related in finding["related"]:
        assert moments[related["event"]] in functions(related["stack"])
        assert f"verbena:   {related['event']} at:\n" in result.stderr


def test_addr2line_finds_a_frames_line(sandbox):
    run_buggy(sandbox, "refused_call", REPORT)
    frame = reported(sandbox)[0]["stack"][0]
    command = ["addr2line", "-i", "-e", frame["module"], frame["offset"]]
    number = int(re.search(r"test_twins\.c:(\d+)", subprocess.check_output(command, text=True))[1])
    source = Path(__file__).with_name("test_twins.c").read_text().splitlines()
    assert "ibv_query_port" in source[number - 1]


def test_without_the_flag_a_mistake_passes(sandbox):
    result = run_buggy(sandbox, "changed_buffer", [])
    assert result.status == 0
    assert "verbena:" not in result.stderr


def test_quiet_keeps_the_status_and_the_report(sandbox):
    result = run_buggy(sandbox, "changed_buffer", [*REPORT, "--quiet"])
    assert result.status == CHECK_FAILED
    assert re.findall("verbena: .*", result.stderr) == ["verbena: --check found 1 error"]
    assert len(reported(sandbox)) == 1


@pytest.mark.parametrize(
    ("ending", "status"), [("true", CHECK_FAILED), ("exit 3", 3), ("kill $$", -signal.SIGTERM)]
)
def test_errors_add_up_across_processes_and_hide_no_failure(sandbox, ending, status):
    buggy = shlex.join(map(str, twins(sandbox, "changed_buffer")))
    nested = f"{sandbox.command} run -- {buggy}"
    script = f"cd /; {buggy} & {buggy} & {nested}; wait; {ending}"
    command = sandbox.verbena_run("sh", "-c", script, flags=REPORT)
    result = sandbox.run(command, BUGGY=1, TMPDIR=sandbox.home)
    assert result.status == status
    assert "verbena: --check found 3 errors\n" in result.stderr
    assert len({finding["pid"] for finding in reported(sandbox)}) == 3
    assert [path.name for path in sandbox.home.iterdir()] == ["report.json"]


def test_input_and_signals_reach_the_program(sandbox):
    script = "trap 'exit 7' USR1; cat; while :; do sleep 0.01; done"
    program = sandbox.start(sandbox.verbena_run("sh", "-c", script, flags=["--check"]), "hello")
    program.wait_for_output("hello")
    program.send_signal(signal.SIGUSR1)
    assert program.wait().status == 7


def test_each_run_starts_its_report_anew(sandbox):
    run_buggy(sandbox, "changed_buffer", REPORT)
    sandbox.output(sandbox.verbena_run("true", flags=REPORT))
    assert reported(sandbox) == []


def test_a_programs_name_stays_text(sandbox):
    name = 'a"\\\n\x1b[2J\x9bé😀'
    launcher = ["bash", "-c", 'exec -a "$0"$\'\\xff\' "$@"', name]
    command = sandbox.verbena_run(*launcher, *twins(sandbox, "leak_at_exit"), flags=REPORT)
    sandbox.run(command, BUGGY=1).check()
    assert reported(sandbox)[0]["program"] == name + "\ufffd"


@pytest.mark.parametrize(
    ("flags", "variables", "status", "mention"),
    [
        (["--report", "missing/report.json"], {}, SETUP, "No such file"),
        (["--report", "/dev/null"], {}, SETUP, "not a regular file"),
        ([], {"VERBENA_CHECK": "yes"}, USAGE, "0 or 1"),
    ],
)
def test_a_bad_setting_stops_the_run(sandbox, flags, variables, status, mention):
    result = sandbox.run(sandbox.verbena_run("echo", flags=flags), **variables)
    assert_refused(result, status, mention)
