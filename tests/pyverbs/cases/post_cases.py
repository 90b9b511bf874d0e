"""QPEx: the builders, the setters, and batches."""

import errno
import socket
import struct
import unittest

from common import QUEUE_DEPTH
from fixture import DeviceCase, connected_pair, contents, receive_into, region, whole
from pyverbs import enums as e
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import DataBuffer
from pyverbs.wr import SGE

WORD = struct.Struct("Q")


class Posting(DeviceCase):
    def setUp(self):
        super().setUp()
        self.near, self.far = connected_pair(self.context, self.pd)
        self.qp = self.near.qp
        self.source = region(self.pd, b"abcdefgh")
        self.target = region(self.pd, b"........")

    def send_with(self, set_data):
        self.far.qp.post_recv(receive_into(self.target))
        self.qp.wr_start()
        self.qp.wr_send()
        set_data()
        self.qp.wr_complete()
        self.far.wait_for_success()
        return contents(self.target)

    def build_writes(self, count):
        self.qp.wr_start()
        for number in range(count):
            self.qp.wr_id, self.qp.wr_flags = number, e.IBV_SEND_SIGNALED
            self.qp.wr_rdma_write(self.target.rkey, self.target.buf)
            self.qp.wr_set_sge(whole(self.source))

    def assert_nothing_was_written(self):
        self.succeed(
            self.near, "rdma_read", self.target.rkey, self.target.buf, sge=whole(self.source)
        )
        self.assertEqual(contents(self.source), b"........")
        self.assertEqual(self.near.cq.poll()[0], 0)

    def test_inline_pieces_arrive_joined(self):
        pieces = [DataBuffer(self.source.buf + 5, 3), DataBuffer(self.source.buf, 5)]
        self.assertEqual(
            self.send_with(lambda: self.qp.wr_set_inline_data_list(2, pieces)), b"fghabcde"
        )

    def test_a_list_of_sges_is_sent(self):
        sges = [SGE(self.source.buf + 2, 3, self.source.lkey)]
        self.assertEqual(self.send_with(lambda: self.qp.wr_set_sge_list(1, sges)), b"cde.....")

    def test_an_immediate_arrives(self):
        self.far.qp.post_recv(receive_into(self.target, wr_id=9))
        self.succeed(self.near, "send_imm", 0x1234, sge=whole(self.source))
        arrival = self.far.next_completion()
        # pyverbs converts the immediate to network order, but not back.
        self.assertEqual((arrival.wr_id, socket.ntohl(arrival.imm_data)), (9, 0x1234))

    def test_atomics_return_the_old_value(self):
        counter = region(self.pd, WORD.pack(5))
        place, result = (counter.rkey, counter.buf), whole(self.target)
        self.succeed(self.near, "atomic_fetch_add", *place, 2, sge=result)
        self.assertEqual(contents(self.target), WORD.pack(5))
        self.succeed(self.near, "atomic_cmp_swp", *place, 7, 11, sge=result)
        self.assertEqual((contents(self.target), contents(counter)), (WORD.pack(7), WORD.pack(11)))

    def test_a_batch_waits_for_complete_and_keeps_its_order(self):
        self.build_writes(3)
        self.assertEqual(contents(self.target), b"........")
        self.qp.wr_complete()
        self.assertEqual([self.near.next_completion().wr_id for _ in range(3)], [0, 1, 2])
        self.assertEqual(contents(self.target), b"abcdefgh")

    def test_abort_drops_the_batch(self):
        self.build_writes(3)
        self.qp.wr_abort()
        self.assert_nothing_was_written()

    def test_a_batch_that_overflows_posts_nothing(self):
        self.build_writes(QUEUE_DEPTH + 1)
        with self.assertRaises(PyverbsRDMAError) as refusal:
            self.qp.wr_complete()
        self.assertEqual(refusal.exception.error_code, errno.ENOMEM)
        self.assert_nothing_was_written()


if __name__ == "__main__":
    unittest.main()
