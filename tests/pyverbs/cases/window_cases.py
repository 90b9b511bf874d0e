"""MW: both types, their bounds and rights, and each way to end them."""

import unittest

from fixture import DeviceCase, connected_pair, contents, perform, receive_into, region, whole
from pyverbs import enums as e
from pyverbs.base import inc_rkey
from pyverbs.mr import MW, MWBind, MWBindInfo

START, LENGTH = 4, 4
UNTOUCHED, WRITTEN = b"............", b"....data...."


class Windows(DeviceCase):
    def setUp(self):
        super().setUp()
        self.owner, self.guest = connected_pair(self.context, self.pd)
        self.mr = region(self.pd, UNTOUCHED, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_MW_BIND)
        self.address = self.mr.buf + START
        self.data = region(self.pd, b"data")

    def allocate(self, window_type):
        self.window = MW(self.pd, window_type)
        self.addCleanup(self.window.close)

    def bind_type_1(self):
        span = MWBindInfo(self.mr, self.address, LENGTH, e.IBV_ACCESS_REMOTE_WRITE)
        self.owner.qp.bind_mw(self.window, MWBind(span, e.IBV_SEND_SIGNALED))
        self.owner.wait_for_success()
        return self.window.rkey

    def type_2(self, access=e.IBV_ACCESS_REMOTE_WRITE):
        self.allocate(e.IBV_MW_TYPE_2)
        rkey, span = inc_rkey(self.window.rkey), MWBindInfo(self.mr, self.address, LENGTH, access)
        self.succeed(self.owner, "bind_mw", self.window, rkey, span)
        return rkey

    def write(self, rkey, address):
        return perform(self.guest, "rdma_write", rkey, address, sge=whole(self.data)), contents(
            self.mr
        )

    def assert_allowed(self, rkey, address):
        self.assertEqual(self.write(rkey, address), (e.IBV_WC_SUCCESS, WRITTEN))

    def assert_refused(self, rkey, address):
        self.assertEqual(self.write(rkey, address), (e.IBV_WC_REM_ACCESS_ERR, UNTOUCHED))

    def test_type_1_opens_its_range(self):
        self.allocate(e.IBV_MW_TYPE_1)
        self.assert_allowed(self.bind_type_1(), self.address)

    def test_binding_type_1_again_ends_the_old_key(self):
        self.allocate(e.IBV_MW_TYPE_1)
        old = self.bind_type_1()
        self.bind_type_1()
        self.assert_refused(old, self.address)

    def test_type_2_opens_its_range(self):
        self.assert_allowed(self.type_2(), self.address)

    def test_a_zero_based_window_takes_offsets(self):
        self.assert_allowed(self.type_2(e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_ZERO_BASED), 0)

    def test_one_byte_past_the_end_is_refused(self):
        self.assert_refused(self.type_2(), self.address + 1)

    def test_a_window_for_reading_refuses_a_write(self):
        self.assert_refused(self.type_2(e.IBV_ACCESS_REMOTE_READ), self.address)

    def test_local_invalidation_ends_the_key(self):
        rkey = self.type_2()
        self.succeed(self.owner, "local_inv", rkey)
        self.assert_refused(rkey, self.address)

    def test_send_with_invalidate_ends_the_key(self):
        rkey, inbox = self.type_2(), region(self.pd, b"....")
        self.owner.qp.post_recv(receive_into(inbox))
        self.succeed(self.guest, "send_inv", rkey, sge=whole(self.data))
        arrival = self.owner.next_completion()
        # The invalidated key shares its field with the immediate.
        self.assertEqual((arrival.wc_flags, arrival.imm_data), (e.IBV_WC_WITH_INV, rkey))
        self.assert_refused(rkey, self.address)

    def test_closing_the_window_ends_the_key(self):
        rkey = self.type_2()
        self.window.close()
        self.assert_refused(rkey, self.address)


if __name__ == "__main__":
    unittest.main()
