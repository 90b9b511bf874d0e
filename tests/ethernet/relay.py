"""Sends requests through stock pyverbs, and prints the frames that each one became.

stdin has a JSON list of [header, data, mss], with the bytes in hex. An MSS of 0 asks for a SEND.
"""

import json
import sys

from pyverbs import enums
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.flow import Flow, FlowAttr
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QPAttr, QPCap, QPEx, QPInitAttrEx
from pyverbs.wr import SGE, RecvWR

SLOTS = 128
SLOT_SIZE = 9216
HEADER_ROOM = 256


class Station:
    def __init__(self, device):
        self.context = Context(name=device)
        self.pd = PD(self.context)
        self.cq = CQ(self.context, SLOTS)
        self.mr = MR(self.pd, SLOTS * SLOT_SIZE, enums.IBV_ACCESS_LOCAL_WRITE)
        init = QPInitAttrEx(
            qp_type=enums.IBV_QPT_RAW_PACKET,
            scq=self.cq,
            rcq=self.cq,
            cap=QPCap(max_recv_wr=SLOTS),
            comp_mask=enums.IBV_QP_INIT_ATTR_PD
            | enums.IBV_QP_INIT_ATTR_MAX_TSO_HEADER
            | enums.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
            pd=self.pd,
            max_tso_header=HEADER_ROOM,
            send_ops_flags=enums.IBV_QP_EX_WITH_SEND | enums.IBV_QP_EX_WITH_TSO,
        )
        self.qp = QPEx(self.context, init, QPAttr())

    def post_slot(self, slot):
        sge = SGE(self.mr.buf + slot * SLOT_SIZE, SLOT_SIZE, self.mr.lkey)
        self.qp.post_recv(RecvWR(wr_id=slot, num_sge=1, sg=[sge]))

    def send(self, header, data, mss):
        self.mr.write(header + data, len(header + data))
        self.qp.wr_start()
        self.qp.wr_flags = enums.IBV_SEND_SIGNALED | enums.IBV_SEND_IP_CSUM
        if mss:
            self.qp.wr_send_tso(self.mr.buf, len(header), mss)
        else:
            self.qp.wr_send()
        self.qp.wr_set_sge(SGE(self.mr.buf + len(header), len(data), self.mr.lkey))
        self.qp.wr_complete()
        while not (completions := self.cq.poll()[1]):
            pass
        assert completions[0].status == enums.IBV_WC_SUCCESS

    def frames(self):
        while completions := self.cq.poll()[1]:
            (wc,) = completions
            assert wc.status == enums.IBV_WC_SUCCESS
            yield self.mr.read(wc.byte_len, wc.wr_id * SLOT_SIZE).hex()
            self.post_slot(wc.wr_id)


sender, receiver = Station("verbena0"), Station("verbena1")
flow = Flow(receiver.qp, FlowAttr(flow_type=enums.IBV_FLOW_ATTR_ALL_DEFAULT))
# Each port has its own rules, so this one hides nothing from the receiver.
bystander = Station("verbena0")
trap = Flow(bystander.qp, FlowAttr())
for slot in range(SLOTS):
    receiver.post_slot(slot)
for header, data, mss in json.load(sys.stdin):
    sender.send(bytes.fromhex(header), bytes.fromhex(data), mss)
    print(*receiver.frames())
