"""Context(cmd_fd=), PD(handle=), MR(handle=) and unimport()."""

import json
import os
import subprocess
import sys
import unittest

from fixture import DeviceCase, connected_pair, contents, perform, region, whole
from pyverbs import enums as e
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError

# Whole pages, which can be shared, and parts of pages, which cannot.
LENGTH = 3 * 4096 + 100


class ExporterCase(DeviceCase):
    def setUp(self):
        super().setUp()
        self.mr = region(self.pd, b"e" * LENGTH)


class AnotherProcess(ExporterCase):
    def importer(self, action):
        offer = [self.context.cmd_fd, self.pd.handle, self.mr.handle, self.mr.buf]
        command = [sys.executable, "importer.py", action, *map(str, offer)]
        return json.loads(subprocess.check_output(command, pass_fds=[self.context.cmd_fd]))

    def test_sees_the_length_and_keys_but_no_address(self):
        seen = self.importer("look")
        self.assertEqual(
            [seen[field] for field in ("address", "length", "lkey", "rkey")],
            [0, LENGTH, self.mr.lkey, self.mr.rkey],
        )

    def test_writes_the_exporters_memory_by_rkey(self):
        self.assertEqual(self.importer("write")["status"], e.IBV_WC_SUCCESS)
        self.assertEqual(contents(self.mr), b"i" * LENGTH)

    def test_reads_the_exporters_memory_by_rkey(self):
        seen = self.importer("read")
        self.assertEqual((seen["status"], seen["own"]), (e.IBV_WC_SUCCESS, "e" * LENGTH))

    def test_sends_the_exporters_memory_by_lkey(self):
        seen = self.importer("send")
        self.assertEqual((seen["status"], seen["own"]), (e.IBV_WC_SUCCESS, "e" * LENGTH))

    def test_leaves_the_originals_when_it_unimports_and_ends(self):
        self.importer("look")
        near, _far = connected_pair(self.context, self.pd)
        source = region(self.pd, b"x" * LENGTH)
        self.succeed(near, "rdma_write", self.mr.rkey, self.mr.buf, sge=whole(source))
        self.assertEqual(contents(self.mr), b"x" * LENGTH)


class AnotherContext(ExporterCase):
    def setUp(self):
        super().setUp()
        self.imported = Context(cmd_fd=os.dup(self.context.cmd_fd))
        self.addCleanup(self.imported.close)
        self.imported_pd = PD(self.imported, handle=self.pd.handle)
        self.addCleanup(self.imported_pd.unimport)

    def test_loses_the_mr_when_the_exporter_deregisters(self):
        view = MR(self.imported_pd, handle=self.mr.handle)
        near, _far = connected_pair(self.imported, self.imported_pd)
        source, address = region(self.imported_pd, b"late"), self.mr.buf
        self.mr.close()
        status = perform(near, "rdma_write", view.rkey, address, sge=whole(source))
        self.assertEqual(status, e.IBV_WC_REM_ACCESS_ERR)
        view.unimport()

    def test_is_refused_a_stale_mr_handle(self):
        handle = self.mr.handle
        self.mr.close()
        self.assertRaises(PyverbsRDMAError, MR, self.imported_pd, handle=handle)

    def test_is_refused_a_stale_pd_handle(self):
        with PD(self.context) as pd:
            handle = pd.handle
        self.assertRaises(PyverbsRDMAError, PD, self.imported, handle=handle)

    def test_is_refused_a_descriptor_of_something_else(self):
        descriptor = os.open(os.devnull, os.O_RDWR)
        self.addCleanup(os.close, descriptor)
        self.assertRaises(PyverbsRDMAError, Context, cmd_fd=descriptor)


if __name__ == "__main__":
    unittest.main()
