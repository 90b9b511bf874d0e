"""tools/setup, with stand-ins for the package manager and for sudo."""

import shutil
from pathlib import Path

import pytest

STAND_INS = {
    "dpkg-query": 'shift 3; printf "installed %s\\n" "$@" | grep -vx "installed $ABSENT"',
    "sudo": 'echo "sudo $*" >>calls',
}


@pytest.fixture
def set_up(sandbox):
    shutil.copy(Path(__file__).parents[1] / "tools/setup", sandbox.home)
    for name, script in STAND_INS.items():
        (sandbox.home / name).write_text(f"#!/bin/sh\n{script}\n")
    for path in sandbox.home.iterdir():
        path.chmod(0o755)
    sandbox.environment["PATH"] = f"{sandbox.home}:{sandbox.environment['PATH']}"
    return lambda *purposes, absent="": sandbox.run(["./setup", *purposes], ABSENT=absent)


def test_nothing_happens_when_all_is_there(sandbox, set_up):
    assert set_up("build", "test").check().stdout == ""
    assert not (sandbox.home / "calls").exists()


def test_only_what_is_missing_is_named_and_installed(sandbox, set_up):
    said = set_up("demo", "test", absent="perftest").check().stdout
    assert said.strip() == "Installing with apt-get: perftest"
    install = (sandbox.home / "calls").read_text().splitlines()[-1]
    assert install.endswith("apt-get install -y -qq --no-install-recommends perftest")


def test_an_unknown_purpose_is_refused(set_up):
    result = set_up("build", "fun")
    assert (result.status, result.stderr) == (2, "tools/setup: unknown purpose 'fun'\n")
