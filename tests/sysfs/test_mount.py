"""`--sysfs mount` shows the tree to programs that the shim cannot reach."""

import os
import time
from pathlib import Path

import pytest

from harness.sandbox import Sandbox
from tests.sysfs.exporter import scrape, start_exporter

MOUNT = ["--sysfs", "mount"]
WITHOUT_SHIM = ["env", "-u", "LD_PRELOAD"]
PATIENCE_SECONDS = 20
# Each runs in a namespace of the test's own, and then starts the command.
NO_NAMESPACES = "echo 0 > /proc/sys/user/max_user_namespaces && exec setpriv --bounding-set=-all"
NO_FUSE = "mount -t tmpfs none /dev && exec"


def test_the_mounted_tree_is_the_one_that_the_shim_shows(sandbox):
    script = """
        cd /sys && ls class bus/pci/devices devices && cat class/net/lo/mtu
        find class/infiniband* devices/pci5642:00 -printf '%p %y %m %l\n'
        grep -ras . devices/pci5642:00 || true
    """
    flags = ["--devices", 2]
    mounted = sandbox.verbena_run(*WITHOUT_SHIM, "sh", "-c", script, flags=[*flags, *MOUNT])
    text = sandbox.output(mounted)
    assert "verbena1/ports/1/state:4: ACTIVE" in text
    assert text == sandbox.output(sandbox.verbena_run("sh", "-c", script, flags=flags))


def test_the_node_exporter_finds_the_port(sandbox):
    metrics = scrape(start_exporter(sandbox))
    assert (metrics["state_id"], metrics["rate_bytes_per_second"]) == (4, 100e9 / 8)


def test_the_user_stays_who_they_are(build):
    # Not nobody, which is also what a user without an id in the namespace looks like.
    with Sandbox(build, user=4321) as sandbox:
        script = "id -u; id -g; grep CapEff /proc/self/status; exit 7"
        inside = sandbox.run(sandbox.verbena_run("sh", "-c", script, flags=MOUNT))
        assert (inside.status, inside.stdout) == (7, sandbox.run(["sh", "-c", script]).stdout)


def test_a_nested_run_mounts_its_own_devices(sandbox):
    listing = [*WITHOUT_SHIM, "ls", "/sys/class/infiniband"]
    inner = sandbox.verbena_run(*listing, flags=[*MOUNT, "--devices", 2])
    assert sandbox.output(sandbox.verbena_run(*inner, flags=MOUNT)) == "verbena0\nverbena1\n"


def processes_of(sandbox):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.fsencode(sandbox.fabrics) in (process / "environ").read_bytes():
                yield process.name
        except OSError:
            continue


def test_nothing_outlasts_a_killed_program(sandbox):
    program = sandbox.start(sandbox.verbena_run("sh", "-c", "echo on; exec sleep 99", flags=MOUNT))
    program.wait_for_output("on")
    # A process shows no environment while it is in exec.
    program.wait_until(lambda: len(list(processes_of(sandbox))) == 2, "had one helper")
    assert "fuse.verbena" not in Path("/proc/self/mounts").read_text()
    program.kill()
    deadline = time.monotonic() + PATIENCE_SECONDS
    while any(processes_of(sandbox)) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert [*processes_of(sandbox), *sandbox.fabrics.iterdir()] == []


@pytest.mark.parametrize(
    ("obstacle", "reason", "cure"),
    [
        (NO_NAMESPACES, "user namespace", "max_user_namespaces="),
        (NO_FUSE, "/dev/fuse: No such file", "--device /dev/fuse"),
    ],
    ids=["namespaces", "fuse"],
)
def test_a_system_that_forbids_it_gets_the_reason_and_the_cure(sandbox, obstacle, reason, cure):
    script = f'{obstacle} "$@"'
    command = ["unshare", "-rm", "sh", "-c", script, "-", *sandbox.verbena_run("id", flags=MOUNT)]
    result = sandbox.run(command, VERBENA_DIR=sandbox.home)
    assert (result.status, result.stdout) == (125, "")
    assert reason in result.stderr and cure in result.stderr


def test_another_way_is_refused(sandbox):
    result = sandbox.run(sandbox.verbena_run("id", flags=["--sysfs", "fuse"]))
    assert result.status == 2 and "use libc or mount" in result.stderr
