"""However a cluster ends, no process and no file is left."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tools.launch import POLL_SECONDS, TIMEOUT_SECONDS

# One server is a daemon, in a session of its own, and the other has a client that waits for it.
BUSY = """
    verbena on node2 'setsid rping -s >/dev/null 2>&1 &'
    verbena on node3 -- rping -s &
    until [ "$(verbena status | grep -c 'rping$')" = 2 ]; do sleep 0.02; done
    echo busy
"""
FOR_EVER = BUSY + "sleep 600"


def processes_of(sandbox):
    """Every process that the sandbox started has its home in its environment."""
    found = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"HOME={sandbox.home}\0".encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def leftovers(sandbox):
    return [*processes_of(sandbox), *sandbox.fabrics.iterdir()]


def assert_soon_gone(find):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while find() and time.monotonic() < deadline:
        time.sleep(10 * POLL_SECONDS)
    assert find() == []


def start(sandbox, cluster, script=FOR_EVER):
    process = sandbox.start(cluster("sh", "-c", script, flags=["--nodes", 3]))
    process.wait_for_output("busy")
    # A process shows no environment while it is in exec.
    process.wait_until(lambda: len(processes_of(sandbox)) > 5, "had its processes")
    return process


def keeper_of(process):
    (keeper,) = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return int(keeper)


def test_all_is_gone_when_the_command_returns(sandbox, cluster):
    assert sandbox.output(cluster("sh", "-c", BUSY, flags=["--nodes", 3])) == "busy\n"
    assert leftovers(sandbox) == []


@pytest.mark.parametrize("kill", [os.kill, os.killpg], ids=["alone", "with-its-group"])
def test_the_command_is_killed(sandbox, cluster, kill):
    kill(start(sandbox, cluster).pid, signal.SIGKILL)
    assert_soon_gone(lambda: leftovers(sandbox))


@pytest.mark.parametrize("isolation", ["namespaces"])
def test_the_keeper_is_killed(sandbox, cluster):
    process = start(sandbox, cluster)
    os.kill(keeper_of(process), signal.SIGKILL)
    assert process.wait().status == 255
    assert_soon_gone(lambda: leftovers(sandbox))


@pytest.mark.parametrize("isolation", ["namespaces"])
def test_the_run_times_out(sandbox, cluster):
    flags = ["--nodes", 3, "--timeout", "1s"]
    result = sandbox.run(cluster("sh", "-c", FOR_EVER, flags=flags))
    assert result.status == 124 and "gone down" not in result.stderr, str(result)
    assert list(sandbox.fabrics.iterdir()) == []
    assert_soon_gone(lambda: leftovers(sandbox))


@pytest.mark.parametrize("isolation", ["namespaces"])
def test_copies_that_are_lost_with_the_keeper_are_no_success(sandbox, cluster):
    script = '[ "$VERBENA_RANK" = 0 ] || { sleep 0.2; echo alone; sleep 600; }'
    process = sandbox.start(cluster("sh", "-c", script, flags=["--each"]))
    process.wait_for_output("alone")
    os.kill(keeper_of(process), signal.SIGKILL)
    result = process.wait()
    assert result.status == 255 and "the cluster has ended" in result.stderr, str(result)
