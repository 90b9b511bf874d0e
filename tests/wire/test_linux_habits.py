"""What Linux's RoCE stack expects of its peer, and what it asks of the network."""

import errno
import re

from harness.python import PYTHON
from tools.network import ipv4_of

MAD = re.compile(rb"\x01\x07\x02\x03.{12}\x00(.).{6}(.{232})", re.DOTALL)
REQ, REJ, TIMEOUT = b"\x10", b"\x12", 4


def test_a_rejection_for_a_timeout_has_the_guid_of_its_request(sandbox):
    suite = sandbox.build / "tests/cm/test_endings"
    flags = ["--link", "wire", "--capture", "run.pcap"]
    sandbox.run(sandbox.verbena_run(suite, "destroying_a_connecting_client*", flags=flags)).check()
    messages = MAD.findall((sandbox.home / "run.pcap").read_bytes())
    request = next(body for kind, body in messages if kind == REQ)
    rejection = next(body for kind, body in messages if kind == REJ)
    assert int.from_bytes(rejection[10:12], "big") == TIMEOUT
    assert rejection[9] >> 1 == 8
    assert rejection[12:20] == request[16:24]


CREATE_AH = """
import sys
from pyverbs.addr import AH, AHAttr, GID, GlobalRoute
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
pd = PD(Context(name="rxe0"))
for word in sys.argv[1:]:
    route = GlobalRoute(dgid=GID(word), sgid_index=1)
    try:
        AH(pd, attr=AHAttr(gr=route, is_global=1))
        print(0)
    except PyverbsRDMAError as error:
        print(error.error_code)
"""


def gid_of(number):
    a, b, c, d = map(int, ipv4_of(number).split("."))
    return f"0000:0000:0000:0000:0000:ffff:{a:02x}{b:02x}:{c:02x}{d:02x}"


def test_a_strict_device_asks_whether_a_neighbour_is_there(hosts):
    host = hosts[0]
    script = [PYTHON, "-c", CREATE_AH, gid_of(1), gid_of(2), gid_of(77)]
    output = host.output(host.verbena_run(*script, flags=["--profile", "soft-roce"]))
    assert output.split() == ["0", "0", str(errno.ETIMEDOUT)]
