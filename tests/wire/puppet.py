"""Works tests/tools/puppet.c: a process with one QP and one region."""

import ipaddress
import struct
from collections import namedtuple
from enum import IntEnum

from tools.launch import ProgramError

RC, UC, UD, XRC = 2, 3, 4, 9
SUCCESS, FLUSHED, REMOTE_ACCESS_ERROR, RETRIES_EXCEEDED = 0, 5, 10, 12
READY, ERROR = 3, 6
QKEY = 0x11223344
GRH = 40
GUARD = 4096
MULTICAST_QPN = 0xFFFFFF
# So close to the end of the 24-bit range that most tests wrap around.
FIRST_PSN = 0xFFFFF0
PATIENCE_SECONDS = 30
WORDS = struct.Struct("10Q")

Completion = namedtuple("Completion", "status offset length immediate")
# All that a QP must know of its peer. The two QP numbers differ only with XRC.
Remote = namedtuple("Remote", "address sender qpn srqn region rkey", defaults=[0] * 5)


class Work(IntEnum):
    WRITE = 0
    WRITE_WITH_IMMEDIATE = 1
    SEND = 2
    SEND_WITH_IMMEDIATE = 3
    READ = 4
    COMPARE_AND_SWAP = 5
    FETCH_AND_ADD = 6
    SEND_WITH_INVALIDATE = 9


def gid_words(address):
    mapped = address if ":" in address else f"::ffff:{address}"
    return divmod(int(ipaddress.IPv6Address(mapped)), 2**64)


class Puppet:
    def __init__(self, host, kind=RC, size=1 << 16, address=None, **run_options):
        program = host.build / "tests/tools/puppet"
        # It leaves its objects for the exit to clean up, as many programs do.
        self.process, self._socket = host.call_back(
            lambda path: host.start(
                host.verbena_run(program, path, **run_options), ASAN_OPTIONS="detect_leaks=0"
            )
        )
        self.kind, self.size, self.peer = kind, size, None
        address = address or host.ipv4
        *identity, self.mtu = self._call("open", *gid_words(address), kind, size)[:6]
        self.remote = Remote(address, *identity)

    def _read(self, length):
        data = bytearray()
        while len(data) < length:
            if not (more := self._socket.recv(length - len(data))):
                raise ProgramError(self.process.wait())
            data += more
        return bytes(data)

    def _ask(self, name, *words, data=b""):
        padded = [word % 2**64 for word in words] + [0] * (10 - len(words))
        self._socket.sendall(name.encode().ljust(8, b"\0") + WORDS.pack(*padded) + data)

    def _call(self, name, *words, data=b""):
        self._ask(name, *words, data=data)
        return WORDS.unpack(self._read(WORDS.size))

    def connect(self, peer, mtu=None, timeout=18):
        """From any state. `timeout` is the QP attribute: 4.096 us times two to this power."""
        self.peer = peer
        mtu_code = (mtu or self.mtu).bit_length() - 8
        numbers = peer.sender, peer.qpn, peer.srqn
        self._call("connect", *gid_words(peer.address), *numbers, FIRST_PSN, mtu_code, timeout)

    def join(self, group):
        self._call("join", *gid_words(group))

    def post(self, work, offset, length, to=None, operands=(), rkey=None):
        """The peer's offset is `to`, or else the same as ours."""
        target = self.peer.region + (offset if to is None else to)
        self._call("post", work, offset, length, target, rkey or self.peer.rkey, *operands)

    def perform(self, *request, **options):
        self.post(*request, **options)
        assert self.sent().status == SUCCESS

    def bind_window(self):
        rkey = self._call("bind")[0]
        assert self.sent().status == SUCCESS
        return rkey

    def receive(self, offset, length):
        self._call("receive", offset, length)

    def _poll(self, queue, seconds):
        found, *completion = self._call("poll", queue, seconds)[:5]
        assert found or not seconds, "no completion came"
        return Completion(*completion) if found else None

    def sent(self, seconds=PATIENCE_SECONDS):
        return self._poll(0, seconds)

    def received(self, seconds=PATIENCE_SECONDS):
        return self._poll(1, seconds)

    def state(self):
        return self._call("state")[0]

    def put(self, offset, data):
        self._call("put", offset, len(data), data=data)

    def get(self, offset, length):
        self._ask("get", offset, length)
        return self._read(length + WORDS.size)[:length]

    def everything(self):
        """The region, and the unregistered bytes around it."""
        return self.get(-GUARD, GUARD + self.size + GUARD)

    def exit(self):
        self._socket.close()
        # The library explains failed requests there. Anything else is a sanitizer's.
        for line in self.process.wait().check().stderr.splitlines():
            assert line.startswith("verbena: ")


def connect(one, other, **path):
    one.connect(other.remote, **path)
    other.connect(one.remote, **path)
    return one, other


def pair(hosts, kind=RC, family="ipv4", size=1 << 16, **path):
    return connect(*(Puppet(host, kind, size, getattr(host, family)) for host in hosts), **path)
