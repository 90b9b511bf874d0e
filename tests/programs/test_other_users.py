"""Another user can neither join, read nor squat on a fabric."""

import shutil
import subprocess

import pytest

from harness.holder import hold_open
from harness.refusal import SETUP, assert_refused
from harness.sandbox import NOBODY, RUNNER_IS_ROOT, SYSTEM_PATH, Sandbox
from tools.launch import Process, run_pair, started_pair

pytestmark = pytest.mark.skipif(not RUNNER_IS_ROOT, reason="only root can act as two users")

PINGPONG = ("ibv_rc_pingpong", "-g", 0, "-e", "-n", 10)


@pytest.fixture
def shared(sandbox):
    """Stands in for /dev/shm."""
    directory = sandbox.fabrics
    shutil.chown(directory, 0)
    directory.chmod(0o1777)
    return directory


@pytest.fixture
def other(build, shared):
    with Sandbox(build, user=NOBODY - 1) as other:
        other.environment["VERBENA_DIR"] = shared
        yield other


def owned_by(user, directory):
    return sorted(path for path in directory.rglob("*") if path.lstat().st_uid == user.uid)


def fabrics_of(user, directory):
    return [path.parent for path in owned_by(user, directory) if path.name == "vb-fabric"]


def choices(user, count):
    return [f"verbena-{user.uid}", *(f"verbena-{user.uid}.{n}" for n in range(1, count))]


def test_each_user_has_a_fabric_of_the_same_name_and_they_do_not_meet(sandbox, other, shared):
    users = iter([sandbox, other])
    command = sandbox.verbena_run(*PINGPONG)
    with started_pair(command, start=lambda line: next(users).start(line)) as (_, client):
        result = client.wait()
    assert result.status != 0
    assert "transport retry counter exceeded" in result.stderr
    assert fabrics_of(sandbox, shared) == [shared / f"verbena-{sandbox.uid}/default"]


@pytest.mark.parametrize(
    "command", [["run", "ibv_devinfo"], ["status"], ["fault", "port-down"]], ids=lambda c: c[0]
)
def test_a_fabric_cannot_be_joined_by_naming_its_place(sandbox, other, shared, command):
    hold_open(sandbox)
    (fabric,) = fabrics_of(sandbox, shared)
    # The fabric's own mode has to be enough.
    fabric.parent.chmod(0o755)
    before = sorted(fabric.iterdir())
    result = other.run([other.command, *command], VERBENA_DIR=fabric.parent)
    assert_refused(result, SETUP, fabric, "another user")
    assert sorted(fabric.iterdir()) == before


def test_no_file_of_a_fabric_can_be_read_or_written(sandbox, other, shared):
    permissive = ["sh", "-c", 'umask 0 && exec "$@"', "sh"]
    server = sandbox.start([*permissive, *sandbox.verbena_run("ibv_asyncwatch")])
    server.wait_for_output("async event FD")
    files = owned_by(sandbox, shared)
    assert any(path.name.startswith("vb-context-") for path in files)
    script = 'for file; do if [ -r "$file" ] || [ -w "$file" ]; then echo "$file"; fi; done'
    assert other.output(["sh", "-c", script, "sh", *files]) == ""
    assert sandbox.output(["sh", "-c", script, "sh", *files]).split() == list(map(str, files))


@pytest.mark.parametrize(
    "take", ["mkdir -m 700", "mkdir -m 777", "touch", "mkfifo", "ln -s /nowhere", "ln -s {home}"]
)
def test_names_that_are_taken_deny_nothing_and_receive_nothing(sandbox, other, shared, take):
    names = [shared / name for name in ["default", *choices(sandbox, 40)]]
    script = f'for name; do {take.format(home=sandbox.home)} "$name"; done'
    other.output(["sh", "-c", script, "sh", *names])
    holder = hold_open(sandbox)
    assert fabrics_of(sandbox, shared) == [shared / f"verbena-{sandbox.uid}.40/default"]
    holder.kill()
    run_pair(sandbox.verbena_run(*PINGPONG), start=sandbox.start)
    assert sorted(shared.rglob("*")) == sorted(names)
    assert list(sandbox.home.iterdir()) == []


def test_a_name_that_is_given_up_does_not_split_a_fabric(sandbox, other, shared):
    first = shared / choices(sandbox, 1)[0]
    other.output(["mkdir", first])
    hold_open(sandbox)
    other.output(["rmdir", first])
    hold_open(sandbox)
    assert len(fabrics_of(sandbox, shared)) == 1


def test_of_two_places_the_one_in_use_wins(sandbox, other, shared):
    """A process that raced with the giving up of a name has made an empty one."""
    first, second = (shared / name for name in choices(sandbox, 2))
    other.output(["mkdir", first])
    hold_open(sandbox)
    other.output(["rmdir", first])
    sandbox.output(["mkdir", "-m", "700", first])
    hold_open(sandbox)
    assert list(shared.iterdir()) == [second]


def test_programs_that_start_together_agree_on_a_place(sandbox, other, shared):
    other.output(["mkdir", *(shared / name for name in choices(sandbox, 20))])
    for holder in [sandbox.start(sandbox.verbena_run("ibv_asyncwatch")) for _ in range(8)]:
        holder.wait_for_output("async event FD")
    assert len(fabrics_of(sandbox, shared)) == 1


def test_the_default_place_cannot_be_taken(sandbox, other):
    """In a mount namespace, so that this /dev/shm is the test's own."""
    if subprocess.run(["unshare", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("a /dev/shm of its own needs a mount namespace")

    def as_user(user):
        return f"setpriv --reuid {user.uid} --regid {user.uid} --clear-groups"

    script = f"""
        mount -t tmpfs -o mode=1777 own /dev/shm && cd /dev/shm &&
        {as_user(other)} mkdir {" ".join(choices(sandbox, 40))} &&
        exec {as_user(sandbox)} "$@"
    """
    program = sandbox.verbena_run(sandbox.build / "tests/tools/send_to_self")
    command = ["unshare", "--mount", "sh", "-c", script, "sh", *program]
    with Process(command, env={"PATH": SYSTEM_PATH}) as process:
        assert process.wait().check().stdout == "hello\n"
