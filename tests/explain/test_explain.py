"""Where explanations go, and the reasons for refused calls."""

import pytest

from harness.cmocka import cases_in


def run_suite(sandbox, suite, pattern="*", flags=()):
    program = sandbox.build / "tests" / suite
    result = sandbox.run(sandbox.verbena_run(program, pattern, flags=flags))
    cases = cases_in(result.stdout)
    assert cases["passed"] and not cases["failed"], str(result)
    return result


def test_the_wire_gives_the_same_explanations(sandbox):
    run_suite(sandbox, "explain/test_explanations", flags=["--link", "wire"])


def test_quiet_prints_nothing(sandbox):
    assert "verbena:" in run_suite(sandbox, "verbs/test_protection").stderr
    assert "verbena:" not in run_suite(sandbox, "verbs/test_protection", flags=["--quiet"]).stderr


def test_a_log_takes_the_lines_and_keeps_what_it_had(sandbox):
    log = sandbox.home / "why.log"
    log.write_text("earlier\n")
    sandbox.give(log)
    result = run_suite(sandbox, "verbs/test_protection", flags=["--log", "why.log"])
    assert "verbena:" not in result.stderr
    assert log.read_text().startswith("earlier\nverbena: QP ")


def test_refused_calls_are_silent_by_default(sandbox):
    assert "verbena:" not in run_suite(sandbox, "explain/test_refusals").stderr


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ("full_send_queue", "the send queue is full: max_send_wr is 4"),
        ("full_receive_queue", "the receive queue is full: max_recv_wr is 4"),
        ("long_inline_send", "33 inline bytes are above the QP's max_inline_data, 32"),
        ("many_sges", "num_sge 3 is above the QP's max_send_sge, 2"),
        ("many_sges", "num_sge 3 is above the QP's max_recv_sge, 2"),
        ("large_inline_qp", "max_inline_data 100000 is above the device's limit, "),
    ],
)
def test_check_names_the_limit(sandbox, case, reason):
    assert reason in run_suite(sandbox, "explain/test_refusals", case, ["--check"]).stderr


def test_check_names_the_feature_that_a_profile_lacks(sandbox):
    program = sandbox.build / "tests/tools/probe_device"
    result = sandbox.run(sandbox.verbena_run(program, flags=["--check", "--profile", "minimal"]))
    assert (
        "ibv_alloc_mw failed (Operation not supported): the profile has memory_windows = off"
        in (result.stderr)
    )
