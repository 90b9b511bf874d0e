"""The tag-matching SRQ."""

import errno
import struct
import unittest
from collections import namedtuple

from common import Endpoint, connect_qp
from fixture import SEND_OPS, DeviceCase, contents, receive_into, region, whole
from pyverbs import enums as e
from pyverbs.cq import CQEX, CqInitAttrEx, PollCqAttr
from pyverbs.qp import QP, QPCap, QPInitAttr
from pyverbs.srq import SRQ, OpsWr, SrqInitAttrEx

HEADER = struct.Struct(">B3xIQ")  # Opcode, application context, tag.
RENDEZVOUS = struct.Struct(">QII")  # Address, rkey, length.
MATCHED = e.IBV_WC_TM_MATCH | e.IBV_WC_TM_DATA_VALID
Completion = namedtuple("Completion", "status opcode wr_id flags")


def received(wr_id, flags, opcode=e.IBV_WC_TM_RECV):
    return Completion(e.IBV_WC_SUCCESS, opcode, wr_id, flags)


class TagMatching(DeviceCase):
    def setUp(self):
        super().setUp()
        fields = e.IBV_WC_EX_WITH_TM_INFO | e.IBV_WC_STANDARD_FLAGS
        self.cq = CQEX(self.context, CqInitAttrEx(wc_flags=fields))
        init = SrqInitAttrEx()
        init.comp_mask = (
            e.IBV_SRQ_INIT_ATTR_TYPE
            | e.IBV_SRQ_INIT_ATTR_PD
            | e.IBV_SRQ_INIT_ATTR_CQ
            | e.IBV_SRQ_INIT_ATTR_TM
        )
        init.srq_type, init.pd, init.cq = e.IBV_SRQT_TM, self.pd, self.cq
        init.max_num_tags = init.max_ops = 8
        self.srq = SRQ(self.context, init)
        no_queues = QPCap(max_send_wr=0, max_recv_wr=0, max_send_sge=0, max_recv_sge=0)
        self.receiver = QP(
            self.pd, QPInitAttr(e.IBV_QPT_RC, scq=self.cq, rcq=self.cq, srq=self.srq, cap=no_queues)
        )
        self.sender = Endpoint(self.context, self.pd, SEND_OPS)
        connect_qp(self.context, self.receiver, self.sender.qp.qp_num)
        connect_qp(self.context, self.sender.qp, self.receiver.qp_num)
        self.buffers = {}

    def completion(self):
        while (error := self.cq.start_poll(PollCqAttr())) == errno.ENOENT:
            pass
        self.assertEqual(error, 0)
        seen = Completion(
            self.cq.status, self.cq.read_opcode(), self.cq.wr_id, self.cq.read_wc_flags()
        )
        self.tag = self.cq.read_tm_info().tag
        self.cq.end_poll()
        return seen

    def add(self, wr_id, tag, mask=0xFFFF, unexpected=0):
        self.buffers[wr_id] = region(self.pd, b"....")
        sges = [whole(self.buffers[wr_id])]
        request = OpsWr(
            recv_wr_id=wr_id,
            tag=tag,
            mask=mask,
            unexpected_cnt=unexpected,
            num_sge=1,
            sg_list=sges,
            flags=e.IBV_OPS_SIGNALED | e.IBV_OPS_TM_SYNC,
        )
        self.srq.post_srq_ops(request)
        return request.handle, self.completion()

    def delete(self, handle):
        request = OpsWr(opcode=e.IBV_WR_TAG_DEL, flags=e.IBV_OPS_SIGNALED)
        request.handle = handle
        self.srq.post_srq_ops(request)
        return self.completion().status

    def post_ordinary(self, wr_id):
        self.buffers[wr_id] = region(self.pd, bytes(HEADER.size + 4))
        self.srq.post_recv(receive_into(self.buffers[wr_id], wr_id))

    def send(self, tag, body=b"data", opcode=e.IBV_TMH_EAGER):
        message = region(self.pd, HEADER.pack(opcode, 0, tag) + body)
        self.succeed(self.sender, "send", sge=whole(message))
        return self.completion()

    def test_messages_find_their_tags_and_lose_their_headers(self):
        self.add(1, tag=100)
        self.add(2, tag=200)
        self.assertEqual((self.send(200, b"pear"), self.tag), (received(2, MATCHED), 200))
        self.assertEqual((self.send(100, b"plum"), self.tag), (received(1, MATCHED), 100))
        self.assertEqual([contents(self.buffers[n]) for n in (1, 2)], [b"plum", b"pear"])

    def test_the_oldest_match_wins_whatever_its_mask(self):
        self.add(1, tag=0x1200, mask=0xFF00)
        self.add(2, tag=0x1234)
        self.assertEqual([self.send(0x1234).wr_id for _ in range(2)], [1, 2])

    def test_a_deleted_tag_leaves_its_message_unexpected_and_whole(self):
        self.post_ordinary(9)
        handle, _ = self.add(1, tag=100)
        self.assertEqual(self.delete(handle), e.IBV_WC_SUCCESS)
        self.assertEqual(self.send(100), received(9, 0))
        self.assertEqual(contents(self.buffers[9]), HEADER.pack(e.IBV_TMH_EAGER, 0, 100) + b"data")

    def test_a_consumed_tag_cannot_be_deleted(self):
        handle, _ = self.add(1, tag=100)
        self.send(100)
        self.assertEqual(self.delete(handle), e.IBV_WC_TM_ERR)

    def test_a_message_without_a_tag_matches_nothing(self):
        self.post_ordinary(9)
        self.add(1, tag=100)
        self.assertEqual(
            self.send(100, opcode=e.IBV_TMH_NO_TAG), received(9, 0, e.IBV_WC_TM_NO_TAG)
        )

    def test_an_add_that_missed_an_unexpected_message_asks_for_a_sync(self):
        self.post_ordinary(9)
        self.send(100)
        self.assertEqual(self.add(1, tag=200, unexpected=0)[1].flags, e.IBV_WC_TM_SYNC_REQ)
        self.assertEqual(self.add(2, tag=300, unexpected=1)[1].flags, 0)
        self.assertEqual(self.send(200), received(1, MATCHED))

    def test_a_rendezvous_is_read_by_the_device_and_finished(self):
        data, fin = region(self.pd, b"bulk"), region(self.pd, bytes(64))
        self.sender.qp.post_recv(receive_into(fin))
        self.add(1, tag=100)
        request = HEADER.pack(e.IBV_TMH_RNDV, 0, 100) + RENDEZVOUS.pack(data.buf, data.rkey, 4)
        message = region(self.pd, request)
        self.succeed(self.sender, "send", sge=whole(message))
        self.sender.wait_for_success()
        self.assertEqual(self.completion(), received(1, e.IBV_WC_TM_MATCH))
        self.assertEqual(self.completion(), received(1, e.IBV_WC_TM_DATA_VALID))
        self.assertEqual(contents(self.buffers[1]), b"bulk")
        self.assertEqual(HEADER.unpack_from(contents(fin)), (e.IBV_TMH_FIN, 0, 100))


if __name__ == "__main__":
    unittest.main()
