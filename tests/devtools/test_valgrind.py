"""Valgrind reports the program's bugs, and nothing about us."""

import pytest

from harness.cm import run_cm_pair
from harness.sandbox import DEFAULT, WIRE
from tools.launch import LOOPBACK

VALGRIND = ["valgrind", "-q", "--leak-check=full", "--error-exitcode=9"]
both_links = pytest.mark.parametrize("configuration", [DEFAULT, WIRE], ids=str)


def slow(value):
    return pytest.param(value, marks=pytest.mark.slow)


def test_devinfo(sandbox):
    assert "verbena0" in sandbox.output(sandbox.verbena_run(*VALGRIND, "ibv_devinfo", "-v"))


@pytest.mark.slow
@pytest.mark.parametrize("program", ["rc", "rc -N -e", "uc", "ud", "srq", "xsrq"])
def test_pingpong(sandbox, program):
    kind, *flags = program.split()
    for side in sandbox.run_pair(*VALGRIND, f"ibv_{kind}_pingpong", "-g", 0, "-n", 20, *flags):
        assert side.stderr == ""


@pytest.mark.slow
@both_links
def test_rping(sandbox):
    # rping never joins its event thread, whose TLS table is its one leak.
    rping = [*VALGRIND, "--errors-for-leak-kinds=definite", "rping", "-a", LOOPBACK, "-C", 3, "-V"]
    for side in run_cm_pair(sandbox, [*rping, "-s"], [*rping, "-c"]):
        assert side.stderr.count("lost in loss record") <= 1, side.stderr
        assert "WARNING" not in side.stderr and "vb_" not in side.stderr


@both_links
@pytest.mark.parametrize(
    "scenario", ["sends", *map(slow, ["padding", "writes", "fetches", "left-open"])]
)
def test_a_correct_program_has_no_report(sandbox, compiled, scenario):
    assert (
        sandbox.output(sandbox.verbena_run(*VALGRIND, compiled("buffer_scenarios"), scenario)) == ""
    )


@pytest.mark.slow
@pytest.mark.parametrize("scenario", ["sends", "padding", "fetches"])
def test_the_checker_adds_no_report(sandbox, compiled, scenario):
    command = sandbox.verbena_run(
        *VALGRIND, compiled("buffer_scenarios"), scenario, flags=["--check"]
    )
    assert "==" not in sandbox.run(command).check().stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "report"),
    [
        ("bug-beyond-the-message", "depends on uninitialised value"),
        ("bug-beyond-the-block", "0 bytes after a block of size 65,536"),
        ("bug-leak", "definitely lost"),
    ],
)
def test_the_programs_bug_is_found(sandbox, compiled, scenario, report):
    result = sandbox.run(sandbox.verbena_run(*VALGRIND, compiled("buffer_scenarios"), scenario))
    assert result.status == 9 and report in result.stderr, str(result)
