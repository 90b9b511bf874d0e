"""One process registers memory. Another imports the MR, and writes to it with QPs of its own."""

import os
import socket
import struct
import sys

from common import Endpoint, open_first_device
from pyverbs import enums
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.wr import SGE

# The handles of the PD and the MR, and the MR's address, which an imported MR lacks.
OFFER = struct.Struct("IIQ")
GREETING = b"hello from the importer"


def write_greeting(context: Context, pd: PD, address: int, rkey: int) -> None:
    writer, target = (Endpoint(context, pd, enums.IBV_QP_EX_WITH_RDMA_WRITE) for _ in range(2))
    writer.connect(target)
    with MR(pd, len(GREETING), enums.IBV_ACCESS_LOCAL_WRITE) as source:
        source.write(GREETING, len(GREETING))
        writer.qp.wr_start()
        writer.qp.wr_flags = enums.IBV_SEND_SIGNALED
        writer.qp.wr_rdma_write(rkey, address)
        writer.qp.wr_set_sge(SGE(source.buf, source.length, source.lkey))
        writer.qp.wr_complete()
        writer.wait_for_success()
    writer.close()
    target.close()


def run_importer(channel: socket.socket) -> None:
    offer, (cmd_fd,), _, _ = socket.recv_fds(channel, OFFER.size, 1)
    pd_handle, mr_handle, address = OFFER.unpack(offer)
    with Context(cmd_fd=cmd_fd) as context:
        pd = PD(context, handle=pd_handle)
        mr = MR(pd, handle=mr_handle)
        print(f"importer: imported an MR of {mr.length} bytes")

        write_greeting(context, pd, address, mr.rkey)

        # These drop our view alone: the exporter's objects stay.
        mr.unimport()
        pd.unimport()


def run_exporter(channel: socket.socket) -> None:
    access = enums.IBV_ACCESS_LOCAL_WRITE | enums.IBV_ACCESS_REMOTE_WRITE
    with open_first_device() as context, PD(context) as pd, MR(pd, 4096, access) as mr:
        socket.send_fds(channel, [OFFER.pack(pd.handle, mr.handle, mr.buf)], [context.cmd_fd])
        if os.wait()[1]:
            sys.exit(1)
        print(f'exporter: my buffer holds "{mr.read(len(GREETING), 0).decode()}"')


def main() -> None:
    # The fork comes first, so the two share nothing but the socket.
    exporter_end, importer_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    if os.fork():
        importer_end.close()
        run_exporter(exporter_end)
    else:
        exporter_end.close()
        run_importer(importer_end)


if __name__ == "__main__":
    main()
