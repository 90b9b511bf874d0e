"""Programs of two fabrics never take one another's QPs for their own, and are told why."""

import shutil
import socket
import struct
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness.sandbox import NOBODY, RUNNER_IS_ROOT, Configuration, Sandbox
from tests.wire.puppet import GRH, RC, RETRIES_EXCEEDED, SUCCESS, UC, UD, Puppet, Work, connect

QUICK = 8  # The QP's timeout: a millisecond.
two_users = pytest.mark.skipif(not RUNNER_IS_ROOT, reason="only root can act as two users")


def puppet_in(sandbox, kind=RC, flags=(), program=None):
    def call_back(start):
        path = sandbox.home / f"socket{len(list(sandbox.home.iterdir()))}"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
            sandbox.give(path)
            listener.listen()
            listener.settimeout(30)
            return start(path), sandbox.enter_context(listener.accept()[0])

    def verbena_run(puppet, path):
        return sandbox.verbena_run(program or puppet, path, flags=flags)

    host = SimpleNamespace(
        build=sandbox.build, start=sandbox.start, call_back=call_back, verbena_run=verbena_run
    )
    return Puppet(host, kind, address=gid_of(sandbox))


def gid_of(sandbox):
    listing = sandbox.output(sandbox.verbena_run("ibv_devinfo", "-v"))
    return listing.split("GID[  0]:")[1].split(",")[0].strip()


def send_across(one, other):
    """Both ends send with the same PSN. Gives what `one` printed."""
    connect(one, other, timeout=QUICK)
    for end in one, other:
        end.receive(64, GRH + 8)
    for end in one, other:
        end.post(Work.SEND, 0, 8)
        assert end.sent().status == (RETRIES_EXCEEDED if end.kind == RC else SUCCESS)
    for end in one, other:
        completion = end.received(seconds=0)
        assert completion is None or completion.status != SUCCESS
    return one.process.kill().stderr


@pytest.mark.parametrize("link", ["auto", "wire"])
@pytest.mark.parametrize("kind", [RC, UC, UD], ids=["RC", "UC", "UD"])
def test_another_named_fabric_is_named(sandbox, kind, link):
    one, other = (puppet_in(sandbox, kind, ["--fabric", name, "--link", link]) for name in "ab")
    (line,) = send_across(one, other).splitlines()
    assert f"peer QP {other.remote.qpn:#x} " in line
    assert "does not exist in fabric 'a'" in line
    assert "(puppet) in fabric 'b'; give both ends the same --fabric" in line


def test_the_fabric_is_found_and_the_log_written_at_the_descriptor_limit(sandbox):
    one = puppet_in(sandbox, flags=["--fabric", "a", "--log", "why"])
    other = puppet_in(sandbox, flags=["--fabric", "b"])
    one.connect(other.remote, timeout=QUICK)
    taken = {int(path.name) for path in Path(f"/proc/{one.process.pid}/fd").iterdir()}
    limit = min(set(range(len(taken) + 1)) - taken)
    sandbox.output(["prlimit", "--pid", one.process.pid, f"--nofile={limit}:"])
    one.post(Work.SEND, 0, 8)
    assert one.sent().status == RETRIES_EXCEEDED
    assert "(puppet) in fabric 'b'" in (sandbox.home / "why").read_text()


def test_a_directory_that_we_do_not_know_of_is_only_suspected(sandbox, build):
    with Sandbox(build) as elsewhere:
        printed = send_across(puppet_in(sandbox), puppet_in(elsewhere))
    assert "the number is wrong, or from another fabric" in printed


@two_users
@pytest.mark.parametrize("as_root", [True, False], ids=["root", "user"])
def test_another_user_is_named(sandbox, build, as_root):
    shutil.chown(sandbox.fabrics, 0)
    sandbox.fabrics.chmod(0o1777)
    with Sandbox(build, Configuration(root=as_root), user=NOBODY - 1) as asker:
        asker.environment["VERBENA_DIR"] = sandbox.fabrics
        printed = send_across(puppet_in(asker), puppet_in(sandbox))
    if as_root:
        assert f"(puppet) in fabric 'default' of another user, uid {NOBODY}" in printed
    else:
        assert f"it may be in a fabric of uid {NOBODY}" in printed


def test_each_fabric_counts_from_its_own_place(sandbox):
    numbers = [puppet_in(sandbox, flags=["--fabric", f"f{n}"]).remote.qpn for n in range(8)]
    assert len(set(numbers)) == len(numbers)
    assert len({number >> 18 for number in numbers}) > 1


@pytest.mark.parametrize("special", [0, 1, 0xFFFFFF])
def test_the_special_numbers_are_skipped(sandbox, special):
    """Moves the origin of a fabric that has no QP yet, so that its first would have that number."""
    sandbox.start(sandbox.verbena_run("ibv_asyncwatch")).wait_for_output("async event FD")
    first_ordinal, lap, instance_offset = 0x40002, 0x40000, 16
    with (sandbox.fabrics / "default/vb-fabric").open("r+b") as fabric:
        fabric.seek(instance_offset)
        fabric.write(struct.pack("Q", (special - first_ordinal) % 2**24))
    one, other = connect(puppet_in(sandbox), puppet_in(sandbox))
    assert one.remote.qpn == (special + lap) % 2**24
    other.receive(0, 8)
    one.perform(Work.SEND, 0, 8)


@pytest.mark.parametrize(
    ("name", "shown"),
    [("x" * 27 + "é", "x" * 27 + "?"), ("é\x1b[2J\u202e\x9b\n", "é?[2J??????")],
    ids=["cut", "controls"],
)
def test_a_program_name_is_valid_and_harmless_text(sandbox, name, shown):
    program = sandbox.home / name
    program.symlink_to(sandbox.build / "tests/tools/puppet")
    one, other = (puppet_in(sandbox, flags=["--fabric", f], program=program) for f in "ab")
    assert send_across(one, other).count(f"({shown})") == 2
