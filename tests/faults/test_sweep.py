"""verbena sweep."""

import re
import signal

import pytest


def sweep(sandbox, *program, flags=()):
    return sandbox.run([sandbox.command, "sweep", *flags, "--", *program], TMPDIR=sandbox.home)


def findings(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines() if "--fault" in line]


def test_it_finds_the_planted_leak_and_the_planted_crash(sandbox):
    result = sweep(sandbox, sandbox.build / "examples/faulty_cleanup")
    assert result.status == 1
    assert findings(result) == [
        "leaked 2 objects --check --fault fail:verb=ibv_create_cq,nth=1",
        "crashed (Segmentation fault) --fault fail:verb=ibv_create_qp,nth=1",
    ]
    assert re.search(
        r"\(faulty_cleanup\) crashed at:\n +#0 use_qp \(.*cleanup\.c:32", result.stdout
    )
    assert "[11/11] " in result.stderr
    assert not list(sandbox.home.iterdir())


def test_set_up_that_fails_halfway_runs_its_clean_up_and_has_its_leak_reported(sandbox):
    flags = ["--check", "--fault", "fail:verb=ibv_create_cq,nth=1"]
    program = sandbox.build / "examples/faulty_cleanup"
    faulty = sandbox.run(sandbox.verbena_run(program, flags=flags))
    fixed = sandbox.run(sandbox.verbena_run(program, "fixed", flags=flags))
    assert (faulty.status, fixed.status) == (1, 1)
    assert "ibv_create_cq: Cannot allocate memory" in fixed.stderr
    assert "leak" in faulty.stderr
    assert "leak" not in fixed.stderr


def test_the_fixed_twin_is_clean(sandbox):
    result = sweep(sandbox, sandbox.build / "examples/faulty_cleanup", "fixed").check()
    assert result.stdout == "0 of 11 runs went wrong.\n"


def test_it_ends_a_run_that_hangs(sandbox):
    result = sweep(sandbox, "sh", "-c", "ibv_devices || sleep 60", flags=["--timeout", "2s"])
    assert findings(result) == ["hung --fault fail:verb=ibv_get_device_list,nth=1"]


def test_a_limit_cuts_repeated_calls_short(sandbox):
    result = sweep(sandbox, sandbox.build / "tests/tools/allocate_pds", flags=["--limit", 2])
    assert "ibv_alloc_pd,nth=2" in result.stderr
    assert "nth=3" not in result.stderr


def test_an_interrupt_leaves_nothing(sandbox):
    command = [sandbox.command, "sweep", "--", "sh", "-c", "touch started; sleep 60"]
    sweeping = sandbox.start(command, TMPDIR=sandbox.home)
    sweeping.wait_until((sandbox.home / "started").exists, "started its program")
    sweeping.send_signal(signal.SIGTERM)
    assert sweeping.wait().status == -signal.SIGTERM
    assert [path.name for path in sandbox.home.iterdir()] == ["started"]


@pytest.mark.parametrize(
    ("program", "status", "message"),
    [("false", 125, "fails with no call"), ("true", 125, "no call"), ("missing", 127, "not found")],
)
def test_a_program_that_cannot_be_swept(sandbox, program, status, message):
    result = sweep(sandbox, program)
    assert result.status == status
    assert message in result.stderr
