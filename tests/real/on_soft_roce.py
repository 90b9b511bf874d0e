"""--real on Linux's Soft-RoCE, in one boot of a guest. Only `make interop` runs this file.

With FIELD set to a folder of reproducers that take `buggy` or `fixed`, three of those run too.
With conda-forge's rdma-core installed, by `tools/setup newer`, so do its tools.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.middleware.newer_versions import CACHE
from tests.pyverbs.test_rdma_core import INSTALLED_SUITE
from tests.real import cases
from tests.real.test_profile_command import devinfo_under
from tools.launch import BUILD

INSTALLED = CACHE / "newer"
ADDRESS = "192.0.2.1"
GUEST_SECONDS = 3600
LOG = BUILD / "guest.log"
REAL = "bin/verbena run --real"
SCENARIOS = "tests/tools/real_scenarios"
UNDER = {"alone": "", "real": f"{REAL} --", "layered": f"{REAL} --check --trace /tmp/$BASHPID --"}
# UCP connects by datagram, and UCX's datagrams time out on Linux 6.1's Soft-RoCE even without us.
UCX = "env UCX_IB_GID_INDEX=1 ucx_perftest -n 20 -w 1 -x rc_verbs -d rxe0:1"
# Each with what its server and its client add, and what the client prints if it worked.
PAIRS = {
    **{
        f"ibv_{kind}_pingpong -g 1 -n 20 -s 512 {flags}": ("", ADDRESS, "20 iters")
        for kind, flags in [("rc", "-c"), ("rc", "-e -N"), ("uc", ""), ("ud", ""), ("srq", "-q 2")]
    },
    **{
        f"ib_{kind} -x 1 -F -n 20 -s 4096": ("", ADDRESS, "#bytes")
        for kind in ("send_lat", "write_bw", "read_bw")
    },
    "ib_atomic_bw -x 1 -F -n 20": ("", ADDRESS, "#bytes"),
    "ib_send_bw -R -F -n 20 -s 4096": ("", ADDRESS, "#bytes"),
    f"rping -V -v -C 10 -a {ADDRESS}": ("-s", "-c", "rdma-ping-9"),
    f"{UCX} -t am_lat": ("", ADDRESS, "Final:"),
    f"{UCX} -t put_bw -D zcopy -s 65536": ("", ADDRESS, "Final:"),
}
if INSTALLED.is_dir():
    PAIRS[f"{INSTALLED}/bin/ibv_rc_pingpong -g 1 -n 20 -N"] = ("", ADDRESS, "20 iters")
    PAIRS[f"{INSTALLED}/bin/rping -V -v -C 10 -a {ADDRESS}"] = ("-s", "-c", "rdma-ping-9")
FIELD = ["send_reuse", "dereg_inflight", "read_fence"] if os.environ.get("FIELD") else []

UNTIL_LISTENING = (
    "until ss -ltn | grep -q LISTEN || rdma resource show cm_id | grep -q LISTEN"
    " || ! kill -0 $!; do sleep .1; done"
)
UNPACK_SUITE = f"mkdir -p /tmp/tests && cp {INSTALLED_SUITE}/* /tmp/tests && gzip -dqf /tmp/tests/*"
MODULES = "$(cd /tmp/tests; ls test_*.py | grep -v -e mlx5 -e efa | sed s/.py$//)"


def pair(under, program):
    serving, calling, _ = PAIRS[program]
    start = f"timeout 120 {UNDER[under]} {program}"
    return f"{start} {serving} & {UNTIL_LISTENING}; {start} {calling} && wait $!"


def python_suite(under):
    run = f"timeout 500 {UNDER[under]} /usr/bin/python3 /tmp/tests/run_tests.py"
    return f"{UNPACK_SUITE}; {run} --dev rxe0 --gid 1 -v {MODULES} 2>&1 >/dev/null"


def scenario(name, flags="--check"):
    return f"{REAL} {flags} -- {SCENARIOS} {name}"


class Guest:
    """Runs the commands of all selected tests in one boot."""

    def __init__(self, build, commands):
        launcher = shlex.split(os.environ["GUEST"])
        if "/" in launcher[0]:
            launcher[0] = Path(launcher[0]).resolve()
        script = "".join(f'({each}) 2>&1; echo "@@ status $?"\n' for each in commands)
        (build / "guest.sh").write_text(script)
        with LOG.open("w") as log:
            boot = [*launcher, "bash", "guest.sh"]
            subprocess.run(boot, cwd=build, stdout=log, timeout=GUEST_SECONDS, check=True)
        said = LOG.read_text(errors="replace")
        parts = re.split(r"@@ status (\d+)\n", said)
        self._results = dict(zip(commands, zip(parts[1::2], parts[::2], strict=False), strict=True))

    def output(self, command, status=0):
        seen, said = self._results[command]
        assert int(seen) == status, f"$ {command}\n{said}"
        return said

    def output_of_any_status(self, command):
        return self._results[command][1]


def commands_of(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return [each for value in values if isinstance(value, list) for each in value]


@pytest.fixture(scope="module")
def guest(request, build):
    for name in FIELD:
        source = Path(os.environ["FIELD"], f"{name}.c")
        subprocess.run(["gcc", "-g", "-o", build / name, source, "-libverbs"], check=True)
    ours = [item for item in request.session.items if item.module is request.module]
    return Guest(build, list(dict.fromkeys(c for item in ours for c in commands_of(item))))


def runs(commands, **more):
    """Gives a test the list `commands`, which the guest runs beforehand."""
    rows = {"once": commands} if isinstance(commands, list) else commands
    return pytest.mark.parametrize(
        ["commands", *more],
        [(each, *(values[key] for values in more.values())) for key, each in rows.items()],
        ids=list(rows),
    )


@runs(
    {program: [pair(under, program) for under in UNDER] for program in PAIRS},
    success={program: success for program, (_, _, success) in PAIRS.items()},
)
def test_a_stock_program_runs_as_it_does_alone(guest, commands, success):
    for command in commands:
        assert success in guest.output(command)


@runs({name: [scenario(name)] for name in cases.MISTAKES}, check=cases.MISTAKES)
def test_a_mistake_is_named(guest, commands, check):
    assert re.search(rf"error: .*\[{check},", guest.output(*commands, status=99))


if FIELD:

    @runs(
        {
            name: [f"{REAL} --check ./{name} {twin}" for twin in ("buggy", "fixed")]
            for name in FIELD
        },
        check=cases.MISTAKES,
    )
    def test_a_bug_from_the_field_is_named(guest, commands, check):
        assert re.search(rf"error: .*\[{check},", guest.output_of_any_status(commands[0]))
        assert "verbena: error" not in guest.output(commands[1])


EXPLANATIONS = cases.EXPLANATIONS | {"memlock": r"pinning \d+ more bytes would pass RLIMIT_MEMLOCK"}


@runs({name: [scenario(name)] for name in EXPLANATIONS}, pattern=EXPLANATIONS)
def test_a_failure_is_explained(guest, commands, pattern):
    assert re.search(pattern, guest.output(*commands))


@runs(
    {
        name: [scenario(name, "--check --hostile --require-traffic")]
        for name in ("one_message", "batch", "behind_our_back")
    }
)
def test_a_right_program_has_no_error(guest, commands):
    assert "success\n" in guest.output(*commands)


@runs(
    {
        name: [scenario(name, "--fault complete:status=RETRY_EXC_ERR")]
        for name in ("one_message", "batch")
    }
)
def test_a_request_fails(guest, commands):
    assert "transport retry counter exceeded\n" in guest.output(*commands)


@runs([scenario("opened_by_hand", "--fault fail:verb=ibv_alloc_pd,nth=2")])
def test_a_library_that_is_opened_by_hand_has_the_layers(guest, commands):
    assert guest.output(*commands).endswith("\nCannot allocate memory\n")


@runs([scenario("where_posts_go", "")])
def test_with_no_layer_posts_and_polls_go_straight_to_the_provider(guest, commands):
    assert re.fullmatch(r"(librxe\S+\s){2}", guest.output(*commands))


@runs([f"printf '{cases.LIMITS}' >/tmp/small; " + scenario("limits", "--profile /tmp/small")])
def test_a_profile_lowers_limits(guest, commands):
    assert guest.output(*commands) == cases.LIMITS_SEEN


@runs(["bin/verbena sweep --real -- examples/faulty_cleanup 2>/dev/null"])
def test_sweep_finds_the_planted_faults(guest, commands):
    assert cases.sweep_findings(guest.output(*commands, status=1)) == cases.PLANTED_FAULTS


@runs(["ibv_devinfo -v", "bin/verbena profile --real", f"{REAL} ibv_devinfo -v"])
def test_its_profile_gives_a_like_device(guest, sandbox, commands):
    card, profile, through_us = map(guest.output, commands)
    assert through_us == card
    cases.check_likeness(card, profile, devinfo_under(sandbox, profile))


def verdicts(output):
    """Maps each of unittest's cases to its verdict. Findings may come between the two."""
    listing = output.split("\n" + "=" * 70)[0].split("\n" + "-" * 70)[0]
    parts = re.split(r"(?m)^test\w+ \(([\w.]+)\)", listing)
    return {
        name: re.findall(r"(?m)(?:^|\.\.\. )(ok|skipped|FAIL|ERROR)\b", text)
        for name, text in zip(parts[1::2], parts[2::2], strict=True)
    }


@runs([python_suite(under) for under in UNDER])
def test_the_python_suite_gives_the_same_results(guest, commands):
    outputs = [guest.output_of_any_status(command) for command in commands]
    assert all(re.search(r"^Ran \d+ tests", output, re.M) for output in outputs), outputs
    alone, real, layered = map(verdicts, outputs)
    passes = sum(verdict == ["ok"] for verdict in alone.values())
    assert passes >= 50
    assert real == alone
    assert layered == alone
