"""The wr_*() API lends part of a buffer through a memory window, and takes it back."""

import ctypes

from common import Endpoint, open_first_device
from pyverbs import enums
from pyverbs.base import inc_rkey
from pyverbs.cq import cqe_status_to_str
from pyverbs.mr import MR, MW, MWBindInfo
from pyverbs.pd import PD

BUFFER_LENGTH, WINDOW_START, WINDOW_LENGTH = 24, 8, 8


def lend(owner: Endpoint, window: MW, mr: MR) -> int:
    rkey: int = inc_rkey(window.rkey)
    span = MWBindInfo(mr, mr.buf + WINDOW_START, WINDOW_LENGTH, enums.IBV_ACCESS_REMOTE_WRITE)
    owner.qp.wr_start()
    owner.qp.wr_flags = enums.IBV_SEND_SIGNALED
    owner.qp.wr_bind_mw(window, rkey, span)
    owner.qp.wr_complete()
    owner.wait_for_success()
    return rkey


def take_back(owner: Endpoint, rkey: int) -> None:
    owner.qp.wr_start()
    owner.qp.wr_flags = enums.IBV_SEND_SIGNALED
    owner.qp.wr_local_inv(rkey)
    owner.qp.wr_complete()
    owner.wait_for_success()


def write_halves(guest: Endpoint, mr: MR, rkey: int, first: bytes, second: bytes) -> None:
    """Two writes in one batch. Nothing starts before wr_complete()."""
    address = mr.buf + WINDOW_START
    data = ctypes.create_string_buffer(first + second)
    guest.qp.wr_start()
    guest.qp.wr_flags = 0
    guest.qp.wr_rdma_write(rkey, address)
    guest.qp.wr_set_inline_data(ctypes.addressof(data), len(first))
    guest.qp.wr_flags = enums.IBV_SEND_SIGNALED
    guest.qp.wr_rdma_write(rkey, address + len(first))
    guest.qp.wr_set_inline_data(ctypes.addressof(data) + len(first), len(second))
    guest.qp.wr_complete()

    status = guest.next_completion().status
    print(f"{mr.read(BUFFER_LENGTH, 0).decode()}  {cqe_status_to_str(status).lower()}")


def main() -> None:
    with open_first_device() as context, PD(context) as pd:
        owner = Endpoint(context, pd, enums.IBV_QP_EX_WITH_BIND_MW | enums.IBV_QP_EX_WITH_LOCAL_INV)
        guest = Endpoint(context, pd, enums.IBV_QP_EX_WITH_RDMA_WRITE)
        owner.connect(guest)
        # The MR allows no remote access: the window is the only way in.
        mr = MR(pd, BUFFER_LENGTH, enums.IBV_ACCESS_LOCAL_WRITE | enums.IBV_ACCESS_MW_BIND)
        mr.write("." * BUFFER_LENGTH, BUFFER_LENGTH)

        with MW(pd, enums.IBV_MW_TYPE_2) as window:
            rkey = lend(owner, window, mr)
            write_halves(guest, mr, rkey, b"open", b"door")
            take_back(owner, rkey)
            write_halves(guest, mr, rkey, b"too ", b"late")


if __name__ == "__main__":
    main()
