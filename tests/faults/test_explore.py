"""verbena explore."""

import re
from xml.etree import ElementTree

import pytest

from harness.refusal import SETUP, USAGE


def explore(sandbox, *program, flags=()):
    return sandbox.run([sandbox.command, "explore", *flags, "--", *program], TMPDIR=sandbox.home)


@pytest.fixture
def example(sandbox):
    return sandbox.build / "examples/early_flag"


def test_it_names_the_behaviour_the_post_and_the_way_to_replay(sandbox, example):
    sandbox.output(sandbox.verbena_run(example))
    result = explore(sandbox, example, flags=["--junit", "junit.xml"])
    assert result.status == 1, str(result)
    for text in ("  | The flag came before", "Behaviour: qp-order.", "Rule:", "Cure:", "The card"):
        assert text in result.stdout
    assert re.search(r"send_payload \(.*early_flag\.c:\d+", result.stdout)
    failure = ElementTree.parse(sandbox.home / "junit.xml").find("testsuite/testcase/failure")
    assert failure.text == result.stdout
    assert [path.name for path in sandbox.home.iterdir()] == ["junit.xml"]

    flags = re.search(r"Replay: +verbena run (.*) -- ", result.stdout)[1].split()
    assert flags[0].startswith("--hostile=qp-order")
    assert any(
        sandbox.run(sandbox.verbena_run(example, flags=flags)).status == 1 for _ in range(20)
    )


def test_the_fixed_twin_passes(sandbox, example):
    result = explore(sandbox, example, "fixed", flags=["--runs", 5, "--seed", 7]).check()
    assert result.stdout == "No failure in 5 hostile runs, from seed 7.\n"
    assert "[5] seed 11" in result.stderr


def test_a_crash_that_the_script_ignores_is_placed(sandbox, example):
    script = f"{example} || sh -c 'kill -SEGV $$'; true"
    result = explore(sandbox, "sh", "-c", script, flags=["--hostile=qp-order"])
    assert result.status == 1
    assert "it crashed (Segmentation fault)" in result.stdout
    assert re.search(r"process \d+ \(sh\) crashed at:\n +#0 ", result.stdout)


def test_a_program_that_fails_by_itself_is_not_blamed_on_the_card(sandbox, example):
    result = explore(sandbox, "sh", "-c", f"{example} fixed && mkdir only-once")
    assert (result.status, result.stdout) == (SETUP, "")
    assert "fails in 9 of 10 plain runs too" in result.stderr


@pytest.mark.parametrize(
    ("flags", "program", "status", "message"),
    [
        ([], "false", SETUP, "fails plainly"),
        ([], "true", SETUP, "makes no RDMA call"),
        (["--runs", "0"], "true", USAGE, "--runs"),
        (["--hostile=rude"], "true", USAGE, "qp-order"),
    ],
)
def test_what_cannot_be_explored(sandbox, flags, program, status, message):
    result = explore(sandbox, program, flags=flags)
    assert result.status == status
    assert message in result.stderr
