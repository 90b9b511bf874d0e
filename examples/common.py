"""What every pyverbs program needs and no example is about: a device, and connected RC QPs."""

import sys

from pyverbs import enums
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ, WC
from pyverbs.device import Context, get_device_list
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPEx, QPInitAttrEx

PORT = 1
GID_INDEX = 0
QUEUE_DEPTH = 64


def open_first_device() -> Context:
    devices = get_device_list()
    if not devices:
        sys.exit("No RDMA device. Start this program with `verbena run --`.")
    return Context(name=devices[0].name.decode())


def connect_qp(context: Context, qp: QP, peer_number: int) -> None:
    """Takes a QP to RTS, facing another on the same port."""
    route = GlobalRoute(dgid=context.query_gid(PORT, GID_INDEX), sgid_index=GID_INDEX)
    attr = QPAttr(port_num=PORT, path_mtu=enums.IBV_MTU_1024)
    attr.ah_attr = AHAttr(port_num=PORT, is_global=1, gr=route)
    attr.qp_access_flags = (
        enums.IBV_ACCESS_REMOTE_READ
        | enums.IBV_ACCESS_REMOTE_WRITE
        | enums.IBV_ACCESS_REMOTE_ATOMIC
    )
    attr.dest_qp_num = peer_number
    attr.max_rd_atomic = attr.max_dest_rd_atomic = 1
    attr.min_rnr_timer, attr.timeout = 12, 14
    attr.retry_cnt = attr.rnr_retry = 7
    qp.to_rts(attr)


class Endpoint:
    """An RC QP with a CQ of its own. `send_ops` names what it may post through wr_*()."""

    def __init__(self, context: Context, pd: PD, send_ops: int) -> None:
        self.context = context
        self.cq = CQ(context, 2 * QUEUE_DEPTH)
        init = QPInitAttrEx(
            qp_type=enums.IBV_QPT_RC,
            scq=self.cq,
            rcq=self.cq,
            cap=QPCap(max_send_wr=QUEUE_DEPTH, max_recv_wr=QUEUE_DEPTH, max_inline_data=64),
            comp_mask=enums.IBV_QP_INIT_ATTR_PD | enums.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
            pd=pd,
            send_ops_flags=send_ops,
            sq_sig_all=0,
        )
        self.qp = QPEx(context, init)

    def connect(self, peer: "Endpoint") -> None:
        connect_qp(self.context, self.qp, peer.qp.qp_num)
        connect_qp(peer.context, peer.qp, self.qp.qp_num)

    def next_completion(self) -> WC:
        while True:
            count, completions = self.cq.poll()
            if count:
                return completions[0]

    def wait_for_success(self) -> None:
        if (status := self.next_completion().status) != enums.IBV_WC_SUCCESS:
            raise RuntimeError(f"a work request failed with status {status}")

    def close(self) -> None:
        self.qp.close()
        self.cq.close()
