"""`ibv_alloc_buf` and its family, through ctypes because the system's headers may lack them."""

SCRIPT = """
import ctypes, errno, mmap
from ctypes import POINTER, byref, c_size_t, c_void_p

class Handle(c_void_p): pass

verbs = ctypes.CDLL("libibverbs.so.1", use_errno=True)
verbs.ibv_get_device_list.restype = POINTER(Handle)
for name in "open_device", "alloc_pd", "alloc_buf", "reg_buf_mr":
    getattr(verbs, "ibv_" + name).restype = Handle

context = verbs.ibv_open_device(verbs.ibv_get_device_list(None)[0])
pd, other_pd = verbs.ibv_alloc_pd(context), verbs.ibv_alloc_pd(context)
buffer, size = Handle(), 10000
for bad_size, code in (0, errno.EINVAL), (2**63, errno.ENOMEM):
    assert not verbs.ibv_alloc_buf(pd, c_size_t(bad_size), byref(buffer))
    assert ctypes.get_errno() == code
start = verbs.ibv_alloc_buf(pd, c_size_t(size), byref(buffer)).value
assert start % mmap.PAGESIZE == 0
ctypes.memset(start, 1, size)

def register(pd, offset, length):
    mr = verbs.ibv_reg_buf_mr(pd, buffer, c_void_p(start + offset), c_size_t(length), 1)
    return verbs.ibv_dereg_mr(mr) if mr else ctypes.get_errno()

assert register(pd, 0, size) == register(pd, size - 1, 1) == 0
for outside in (-1, 2), (0, size + 1), (size + 1, 1), (1, 2**64 - 1):
    assert register(pd, *outside) == errno.EINVAL
assert register(other_pd, 0, size) == errno.EINVAL
assert (verbs.ibv_export_buf_dmabuf_fd(buffer), ctypes.get_errno()) == (-1, errno.ENODATA)
verbs.ibv_free_buf(buffer)
print("done")
"""


def test_a_buffer_registers_only_within_its_bounds_and_domain(sandbox):
    assert sandbox.output(sandbox.verbena_run("/usr/bin/python3", "-c", SCRIPT)) == "done\n"
