"""Calls that Linux refuses: `default` accepts them, cards refuse them, and --check reports them."""

import errno
import os
from pathlib import Path

import pytest

REFUSALS = {
    "zero_based": errno.EOPNOTSUPP,
    "shared_file": errno.EFAULT,
    "read_only_window": errno.EFAULT,
    "controlled_qkey": errno.EPERM,
    "locked_region": errno.ENOMEM,
    "locked_queue": errno.ENOMEM,
    "silent_address": errno.ETIMEDOUT,
    "low_port": errno.EACCES,
    "no_timeout": errno.EINVAL,
    "mapped_address": errno.EADDRNOTAVAIL,
    "second_accept": errno.EINVAL,
    "drain": errno.EOPNOTSUPP,
    "second_listen": errno.EINVAL,
    "no_parameters": errno.EINVAL,
}
PORTABLE = ["shared_memory", "released_memory"]


def make(sandbox, call, *flags):
    if call == "shared_file" and not os.major(Path("/var/tmp").stat().st_dev):
        pytest.skip("/var/tmp is not on a disk")
    program = sandbox.build / "tests/tools/unportable"
    return sandbox.run(sandbox.verbena_run(program, call, flags=flags))


@pytest.mark.parametrize("call", REFUSALS)
def test_the_default_profile_accepts(sandbox, call):
    assert make(sandbox, call).stdout == "0\n"


@pytest.mark.parametrize("profile", ["connectx", "soft-roce"])
@pytest.mark.parametrize("call", [*REFUSALS, *PORTABLE])
def test_a_card_answers_as_linux_does(sandbox, call, profile):
    result = make(sandbox, call, "--profile", profile)
    assert result.stdout == f"{REFUSALS.get(call, 0)}\n", result.stderr


@pytest.mark.parametrize("call", [*REFUSALS, *PORTABLE])
def test_the_checker_reports_what_it_lets_pass(sandbox, call):
    result = make(sandbox, call, "--check")
    assert result.stdout == "0\n"
    assert ("not-portable" in result.stderr) == (call in REFUSALS), result.stderr
