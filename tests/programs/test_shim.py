"""What clients see in the list of interfaces."""

from tests.middleware.hosts import move_to_new_host


def python(sandbox, script):
    return sandbox.output(sandbox.verbena_run("/usr/bin/python3", "-c", script))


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
