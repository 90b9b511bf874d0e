"""Fabrics: who shares one, where it lives, who may use it and what it leaves behind."""

import re
import stat
from pathlib import Path

import pytest

from harness.holder import hold_open
from harness.refusal import SETUP, assert_refused
from harness.sandbox import RUNNER_IS_ROOT, Configuration
from tools.launch import run_pair, started_pair


def pingpong(sandbox, *flags):
    return sandbox.verbena_run("ibv_rc_pingpong", "-g", 0, "-e", "-n", 10, flags=flags)


def open_and_close(sandbox, *flags):
    sandbox.output(sandbox.verbena_run("ibv_devinfo", flags=flags))


def contents(directory):
    return sorted(directory.rglob("*"))


def test_a_named_fabric_joins_its_users_and_ends_with_them(sandbox):
    run_pair(pingpong(sandbox, "--fabric", "job"), start=sandbox.start)
    assert contents(sandbox.fabrics) == []


@pytest.mark.parametrize("other", [["--fabric", "other"], []], ids=["named", "default"])
def test_a_named_fabric_is_isolated(sandbox, other):
    sides = pingpong(sandbox, "--fabric", "job"), pingpong(sandbox, *other)
    with started_pair(*sides, sandbox.start) as (_, client):
        result = client.wait()
    assert result.status != 0
    assert "transport retry counter exceeded" in result.stderr


def test_a_fabric_is_closed_to_other_users(sandbox):
    hold_open(sandbox, "--fabric", "job")
    status = (sandbox.fabrics / "job").lstat()
    assert (stat.filemode(status.st_mode), status.st_uid) == ("drwx------", sandbox.uid)


def test_the_default_place_is_per_user(sandbox):
    sandbox.environment["VERBENA_DIR"] = None
    name = sandbox.home.name
    fabric = Path(f"/dev/shm/verbena-{sandbox.uid}", name)
    holder = hold_open(sandbox, "--fabric", name)
    assert fabric.is_dir()
    holder.kill()
    open_and_close(sandbox, "--fabric", name)
    assert not fabric.exists()


def test_a_program_that_opens_no_device_leaves_nothing(sandbox):
    sandbox.output(sandbox.verbena_run("true"))
    assert contents(sandbox.fabrics) == []


def test_the_next_user_cleans_up_after_a_kill(sandbox):
    hold_open(sandbox).kill()
    assert contents(sandbox.fabrics) != []
    open_and_close(sandbox)
    assert contents(sandbox.fabrics) == []


def test_visitors_to_a_live_fabric_take_nothing_and_pile_up_nothing(sandbox):
    hold_open(sandbox)
    holders = set(contents(sandbox.fabrics))
    open_and_close(sandbox)
    after_one = contents(sandbox.fabrics)
    for _ in range(10):
        open_and_close(sandbox)
    after_many = contents(sandbox.fabrics)
    assert holders <= set(after_many)
    assert len(after_many) <= len(after_one)


def test_many_programs_can_start_and_end_at_once(sandbox):
    script = 'for i in 1 2 3 4 5 6 7 8 9 10; do "$@" || exit; done'
    command = sandbox.verbena_run(sandbox.build / "tests/tools/send_to_self")
    for loop in [sandbox.start(["sh", "-c", script, "sh", *command]) for _ in range(6)]:
        assert loop.wait().check().stdout == "hello\n" * 10
    open_and_close(sandbox)
    assert contents(sandbox.fabrics) == []


def test_files_that_are_not_ours_survive(sandbox):
    fabric = sandbox.fabrics / "job"
    fabric.mkdir(mode=0o700)
    sandbox.give(fabric)
    (fabric / "notes").write_text("keep")
    open_and_close(sandbox, "--fabric", "job")
    assert contents(fabric) == [fabric / "notes"]


def assert_unusable(sandbox, fabric):
    before = contents(sandbox.fabrics)
    result = sandbox.run(sandbox.verbena_run("echo", "ran", flags=["--fabric", fabric.name]))
    assert_refused(result, SETUP, fabric)
    assert contents(sandbox.fabrics) == before


@pytest.mark.skipif(not RUNNER_IS_ROOT, reason="only root can make another user's directory")
@pytest.mark.parametrize("mode", [0o700, 0o777], ids=oct)
def test_someone_elses_directory_is_refused(sandbox, mode):
    fabric = sandbox.fabrics / "job"
    fabric.mkdir()
    fabric.chmod(mode)
    assert_unusable(sandbox, fabric)


def test_a_directory_that_others_can_write_is_refused(sandbox):
    fabric = sandbox.fabrics / "job"
    fabric.mkdir()
    sandbox.give(fabric).chmod(0o777)
    assert_unusable(sandbox, fabric)


def test_a_link_in_the_fabrics_place_is_refused(sandbox):
    fabric = sandbox.fabrics / "job"
    fabric.symlink_to(sandbox.home)
    assert_unusable(sandbox, fabric)


def test_a_file_in_the_fabrics_place_is_refused(sandbox):
    fabric = sandbox.fabrics / "job"
    fabric.touch()
    assert_unusable(sandbox, sandbox.give(fabric))


@pytest.mark.parametrize("configuration", [Configuration(root=True)], ids=["runner"])
@pytest.mark.parametrize("limit", ["size=16k", "nr_inodes=1", "nr_inodes=2"])
def test_a_full_directory_is_refused(sandbox, limit):
    unshare = ["unshare", "--mount", *([] if RUNNER_IS_ROOT else ["--map-root-user"])]
    if sandbox.run([*unshare, "true"]).status != 0:
        pytest.skip("a small file system needs a mount namespace")
    script = f'mount -t tmpfs -o {limit},mode=700 small "$VERBENA_DIR" && exec "$@"'
    result = sandbox.run([*unshare, "sh", "-c", script, "sh", *sandbox.verbena_run("true")])
    assert_refused(result, SETUP, sandbox.fabrics, "full")


def test_no_ip_socket_is_opened(sandbox):
    program = sandbox.verbena_run(sandbox.build / "tests/tools/send_to_self")
    assert sandbox.output(["strace", "-f", "-o", "calls", "-e", "socket", *program]) == "hello\n"
    families = set(re.findall(r"socket\((\w+)", (sandbox.home / "calls").read_text()))
    assert "AF_UNIX" in families
    assert families <= {"AF_UNIX", "AF_NETLINK"}
