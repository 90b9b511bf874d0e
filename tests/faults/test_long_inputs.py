"""Long lists of rules and settings cost memory and time in proportion to their length."""

import os

import pytest

LONGEST_VARIABLE = 32 * os.sysconf("SC_PAGESIZE") - len("VERBENA_FAULTS=\0")
FILLER = "delay:us=1,qp=777"
LAST = "fail:verb=ibv_alloc_pd,nth=2"
# A cost that grows with the square would exceed these many times over.
LIMITS = ["prlimit", f"--data={128 << 20}", "--cpu=10"]


def write(sandbox, lines):
    (sandbox.home / "lines").write_text("\n".join(lines))
    return "lines"


def run_limited(sandbox, *program, flags=(), **variables):
    return sandbox.run([*LIMITS, *sandbox.verbena_run(*program, flags=flags)], **variables)


@pytest.mark.parametrize("way", ["file", "flags"])
def test_the_last_of_many_rules_strikes(sandbox, way):
    rules = [FILLER] * 7000 + [LAST]
    flags = [f"--fault={rule}" for rule in rules]
    if way == "file":
        flags = ["--faults", write(sandbox, rules)]
    result = run_limited(sandbox, sandbox.build / "tests/tools/allocate_pds", flags=flags).check()
    assert [at for at, mark in enumerate(result.stdout, start=1) if mark == "x"] == [2]


@pytest.mark.parametrize("excess", [0, 1])
def test_rules_fill_the_variable_and_one_byte_more_is_explained(sandbox, excess):
    inherited = "clear".ljust(LONGEST_VARIABLE - len(";clear") + excess)
    program = ["printenv", "VERBENA_FAULTS"]
    result = run_limited(sandbox, *program, flags=["--fault=clear"], VERBENA_FAULTS=inherited)
    if excess:
        assert result.status == 2
        assert f"VERBENA_FAULTS, which Linux limits to {LONGEST_VARIABLE} bytes" in result.stderr
    else:
        assert result.check().stdout == f"{inherited};clear\n"


def test_a_running_program_takes_a_whole_file_of_events(sandbox):
    command = sandbox.verbena_run("stdbuf", "-oL", "ibv_asyncwatch")
    watcher = sandbox.start(["prlimit", "--cpu=10", *command])
    watcher.wait_for_output("async event FD")
    rules = write(sandbox, ["clear"] * 100_000 + ["port-down"])
    sandbox.run([*LIMITS, sandbox.command, "fault", "--faults", rules]).check()
    watcher.wait_for_output("IBV_EVENT_PORT_ERR")


def test_events_happen_by_their_time_and_then_in_the_order_given(sandbox):
    rules = ["port-up:after=40ms", "port-down:after=20ms", "gid-change:after=40ms"]
    watcher = sandbox.start(sandbox.verbena_run("stdbuf", "-oL", "ibv_asyncwatch"))
    watcher.wait_for_output("async event FD")
    sandbox.run([sandbox.command, "fault", *rules]).check()
    watcher.wait_for_output("GID_CHANGE")
    said = watcher.kill().stdout
    assert said.index("PORT_ERR") < said.index("PORT_ACTIVE") < said.index("GID_CHANGE")


def test_a_long_profile(sandbox):
    profile = write(sandbox, [f"# {number}" for number in range(100_000)] + ["max_qp = 77"])
    result = run_limited(sandbox, "ibv_devinfo", "-v", flags=["--profile", f"./{profile}"]).check()
    assert ["max_qp:", "77"] in [line.split() for line in result.stdout.splitlines()]


def test_a_long_list_in_the_environment_is_kept(sandbox):
    entries = ":".join(["a"] * 60_000)
    result = run_limited(sandbox, "printenv", "DAT_OVERRIDE", DAT_OVERRIDE=entries).check()
    assert result.stdout.endswith(f":{entries}\n")
