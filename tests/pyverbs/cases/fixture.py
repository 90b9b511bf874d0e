"""The base of our pyverbs tests. They set up their QPs as the examples do."""

import unittest

from common import Endpoint, open_first_device
from pyverbs import enums as e
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.wr import SGE, RecvWR

FULL_ACCESS = (
    e.IBV_ACCESS_LOCAL_WRITE
    | e.IBV_ACCESS_REMOTE_READ
    | e.IBV_ACCESS_REMOTE_WRITE
    | e.IBV_ACCESS_REMOTE_ATOMIC
)
SEND_OPS = (
    e.IBV_QP_EX_WITH_SEND
    | e.IBV_QP_EX_WITH_SEND_WITH_IMM
    | e.IBV_QP_EX_WITH_SEND_WITH_INV
    | e.IBV_QP_EX_WITH_RDMA_WRITE
    | e.IBV_QP_EX_WITH_RDMA_READ
    | e.IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP
    | e.IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
    | e.IBV_QP_EX_WITH_BIND_MW
    | e.IBV_QP_EX_WITH_LOCAL_INV
)


def region(pd, contents, access=FULL_ACCESS):
    mr = MR(pd, len(contents), access)
    mr.write(contents, len(contents))
    return mr


def contents(mr):
    return mr.read(mr.length, 0)


def whole(mr):
    return SGE(mr.buf, mr.length, mr.lkey)


def receive_into(mr, wr_id=0):
    return RecvWR(wr_id=wr_id, num_sge=1, sg=[whole(mr)])


def connected_pair(context, pd):
    one, other = (Endpoint(context, pd, SEND_OPS) for _ in range(2))
    one.connect(other)
    return one, other


def perform(endpoint, builder, *arguments, sge=None):
    """Posts one signaled request, and gives the status of its completion."""
    qp = endpoint.qp
    qp.wr_start()
    qp.wr_flags = e.IBV_SEND_SIGNALED
    getattr(qp, f"wr_{builder}")(*arguments)
    if sge is not None:
        qp.wr_set_sge(sge)
    qp.wr_complete()
    return endpoint.next_completion().status


class DeviceCase(unittest.TestCase):
    def setUp(self):
        self.context = open_first_device()
        self.addCleanup(self.context.close)
        self.pd = PD(self.context)

    def succeed(self, *request, sge=None):
        self.assertEqual(perform(*request, sge=sge), e.IBV_WC_SUCCESS)
