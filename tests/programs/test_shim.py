"""What clients look at outside the API: device nodes, sysfs and the list of interfaces."""

import json
from pathlib import Path

import pytest

from tests.middleware.hosts import INTERFACE, NETWORKS, move_to_new_host

ROOTS = ["/dev/infiniband", "/sys/class/infiniband", "/sys/class/infiniband_verbs"]
DEVICE = "/sys/class/infiniband/verbena0"


def python(sandbox, script, *arguments):
    return sandbox.output(sandbox.verbena_run("/usr/bin/python3", "-c", script, *arguments))


@pytest.mark.parametrize("root", ROOTS)
def test_a_child_process_lists_the_devices(sandbox, root):
    if Path(root).exists():
        pytest.skip("the kernel's own directory wins")
    command = sandbox.verbena_run("sh", "-c", f"ls -l {root} | cat", flags=["--devices", 2])
    rows = sandbox.output(command).splitlines()[1:]
    kind = "c" if root.startswith("/dev") else "d"
    assert [(row[0], row.split()[-1]) for row in rows] == [(kind, "verbena0"), (kind, "verbena1")]


@pytest.mark.parametrize(("network", "name"), [("loopback", "lo"), ("ethernet", INTERFACE)])
def test_sysfs_names_the_interface_of_gid_0(sandbox, network, name):
    move_to_new_host(sandbox, NETWORKS[network])
    assert sandbox.output(sandbox.verbena_run("ls", f"{DEVICE}/device/net/")) == f"{name}\n"


def test_every_call_finds_the_device_node(sandbox):
    script = """
import ctypes, os, stat
node = b"/dev/infiniband/verbena0"
libc, buffer = ctypes.CDLL(None), ctypes.create_string_buffer(512)
assert stat.S_ISCHR(os.stat(node).st_mode) and stat.S_ISCHR(os.lstat(node).st_mode)
assert os.access(node, os.R_OK | os.W_OK) and os.access(node, os.R_OK, effective_ids=True)
for wide in "", "64":
    for name in "stat", "lstat":
        assert libc[name + wide](node, buffer) == 0
    for name in "__xstat", "__lxstat":
        assert libc[name + wide](1, node, buffer) == 0
    assert libc["fstatat" + wide](-100, node, buffer, 0) == 0
    assert libc["__fxstatat" + wide](1, -100, node, buffer, 0) == 0
"""
    assert python(sandbox, script) == ""


def test_only_our_devices_paths_are_answered(sandbox):
    present = [DEVICE, f"{DEVICE}/", f"{DEVICE}//device/./net"]
    absent = [
        *(f"{root}/{name}" for root in ROOTS for name in ("verbena1", "verbena", "verbena00")),
        *(f"{DEVICE}/{name}" for name in ("ports", "etc", "device/net/none", "device/device")),
        "/dev/infiniband/verbena0/",
        "/dev/infinibandx",
        "dev/infiniband",
    ]
    script = "import json, os, sys; print(json.dumps([*filter(os.path.exists, sys.argv[1:])]))"
    assert json.loads(python(sandbox, script, *present, *absent)) == present


def test_other_calls_keep_their_answers(sandbox):
    script = """
import ctypes, errno, os, sys
libc = ctypes.CDLL(None, use_errno=True)
for path, code in (None, errno.EFAULT), (ctypes.c_void_p(8), errno.EFAULT), (b"/no", errno.ENOENT):
    assert (libc.access(path, 0), ctypes.get_errno()) == (-1, code)
root = os.listdir("/")
for _ in range(200):
    with os.scandir(sys.argv[1]) as ours:
        assert os.listdir("/") == root and "dev" in root
        assert [entry.name for entry in ours] == ["device"]
"""
    assert python(sandbox, script, DEVICE) == ""


def test_only_libfabric_sees_an_interface_that_is_not_there(sandbox):
    move_to_new_host(sandbox)
    script = """
import ctypes
class Entry(ctypes.Structure): pass
Entry._fields_ = [("next", ctypes.POINTER(Entry)), ("name", ctypes.c_char_p)]
entry = ctypes.POINTER(Entry)()
assert ctypes.CDLL(None).getifaddrs(ctypes.byref(entry)) == 0
while entry:
    print(entry.contents.name.decode())
    entry = entry.contents.next
"""
    names = python(sandbox, script).split()
    assert "lo" in names and "verbena" not in names
    assert "FI_EP_MSG" in sandbox.output(sandbox.verbena_run("fi_info", "-p", "verbs"))
