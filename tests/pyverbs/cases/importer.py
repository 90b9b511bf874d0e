"""Usage: importer.py ACTION CMD_FD PD_HANDLE MR_HANDLE ADDRESS. Prints what it saw, as JSON."""

import json
import sys

from fixture import connected_pair, contents, perform, receive_into, region
from pyverbs.device import Context
from pyverbs.enums import IBV_WC_SUCCESS
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.wr import SGE

action = sys.argv[1]
cmd_fd, pd_handle, mr_handle, address = map(int, sys.argv[2:])
context = Context(cmd_fd=cmd_fd)
pd = PD(context, handle=pd_handle)
mr = MR(pd, handle=mr_handle)
near, far = connected_pair(context, pd)
own = region(pd, b"i" * mr.length)
own_sge, imported_sge = SGE(own.buf, own.length, own.lkey), SGE(address, mr.length, mr.lkey)
seen = {"address": mr.buf, "length": mr.length, "lkey": mr.lkey, "rkey": mr.rkey}

if action == "write":
    seen["status"] = perform(near, "rdma_write", mr.rkey, address, sge=own_sge)
elif action == "read":
    seen["status"] = perform(near, "rdma_read", mr.rkey, address, sge=own_sge)
elif action == "send":
    far.qp.post_recv(receive_into(own))
    seen["status"] = perform(near, "send", sge=imported_sge)
    if seen["status"] == IBV_WC_SUCCESS:
        far.wait_for_success()
seen["own"] = contents(own).decode()

mr.unimport()
pd.unimport()
context.close()
print(json.dumps(seen))
