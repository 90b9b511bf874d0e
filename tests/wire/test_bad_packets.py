"""The test plays the far end of a QP by hand, and sends what no correct peer would."""

import random
import re
import struct
from dataclasses import replace
from pathlib import Path

import pytest

from harness.sandbox import DEFAULT, Configuration
from tests.wire import packets as p
from tests.wire.cable import OUR_QPN, Cable
from tests.wire.packets import MANAGEMENT_QKEY, MANAGEMENT_QPN, Packet
from tests.wire.puppet import (
    FIRST_PSN,
    GRH,
    GUARD,
    QKEY,
    RC,
    READY,
    SUCCESS,
    UC,
    UD,
    XRC,
    Puppet,
    Remote,
    Work,
)
from tools.network import INTERFACE, ipv4_of

MTU = 1024
SIZE = 4 * MTU
DATA = b"intruder"
ACK = b"\x1f\0\0\0"


@pytest.fixture(params=[DEFAULT, Configuration(sanitized=True)], ids=str)
def configuration(request):
    return request.param


class Scene:
    """A QP under test, and a witness in another process that shows when it has been served."""

    WITNESS_PEER = OUR_QPN + 1

    def __init__(self, hosts, kind=RC, family="ipv4"):
        self.host, self.far = hosts
        ours, theirs = getattr(self.far, family), getattr(self.host, family)
        self.cable = Cable(self.far, ours, theirs)
        self.target, self._witness = (Puppet(self.host, k, SIZE, theirs) for k in (kind, RC))
        self.us = Remote(ours, OUR_QPN, OUR_QPN)
        self.target.connect(self.us, MTU)
        self._witness.connect(self.us._replace(qpn=self.WITNESS_PEER), MTU)
        self._witness_psn = FIRST_PSN
        self.remote = self.target.remote
        self.before = random.Random(0).randbytes(GUARD + SIZE + GUARD)
        self.target.put(-GUARD, self.before)

    def packet(self, opcode, body=b"", psn=0):
        return Packet(opcode, self.remote.qpn, FIRST_PSN + psn, body)

    def reth(self, offset=0, length=None, rkey=None):
        address = (self.remote.region + offset) % 2**64
        return p.RETH.pack(
            address, rkey or self.remote.rkey, len(DATA) if length is None else length
        )

    def write(self, data=DATA, psn=0, **where):
        return self.packet(p.WRITE_ONLY, self.reth(**where) + data, psn)

    def add(self, offset=0, psn=0):
        body = p.ATOMIC_ETH.pack(self.remote.region + offset, self.remote.rkey, 1, 0)
        return self.packet(p.FETCH_AND_ADD, body, psn)

    def settle(self):
        """Returns once the host has dealt with all that was sent, and shows that it still works."""
        nothing = Packet(p.WRITE_ONLY, self._witness.remote.qpn, self._witness_psn, bytes(16))
        assert is_ack(self.cable.ask(nothing, self.WITNESS_PEER))
        self._witness_psn += 1

    def is_untouched(self):
        return self.target.everything() == self.before

    def guards_are_untouched(self):
        now = self.target.everything()
        return (now[:GUARD], now[-GUARD:]) == (self.before[:GUARD], self.before[-GUARD:])

    def resident_kib(self):
        pids = self.target.process.pid, self._witness.process.pid
        reports = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
        return sum(int(re.search(r"VmRSS:\s*(\d+)", report)[1]) for report in reports)

    def finish(self):
        """Both processes must exit cleanly. Gives the number of packets that they dropped."""
        self.target.exit()
        self._witness.exit()
        return self.host.dropped().total()


def is_ack(packet):
    return packet.opcode == p.ACKNOWLEDGE and packet.body[0] >> 5 == 0


def flip(data, bit):
    return (int.from_bytes(data, "big") ^ 1 << bit).to_bytes(len(data), "big")


def corrupted(scene):
    good = scene.cable.seal(scene.write())
    congestion_marks = range(8 * (len(good) - 5), 8 * (len(good) - 4))
    return [flip(good, bit) for bit in range(8 * len(good)) if bit not in congestion_marks]


def truncated(scene):
    good = scene.cable.seal(scene.write())
    return [good[:length] for length in range(len(good))]


def short_of_headers(scene):
    whole = [bytes(scene.write(b"")), bytes(scene.add())]
    return [scene.cable.seal(each[:length]) for each in whole for length in range(len(each))]


def sealed(*makers):
    return lambda scene: [scene.cable.seal(make(scene)) for make in makers]


def management(body):
    return lambda _: Packet(p.DATAGRAM | p.SEND_ONLY, MANAGEMENT_QPN, 0, body)


CM_REQUEST = b"\x01\x07\x02\x03".ljust(17, b"\0") + b"\x10".ljust(239, b"\0")
TO_BE_DROPPED = {
    "corrupted": corrupted,
    "truncated": truncated,
    "short-of-headers": short_of_headers,
    "unknown-version": sealed(lambda s: replace(s.write(), version=1)),
    "other-partition": sealed(lambda s: replace(s.write(), pkey=0x8001)),
    "no-such-qp": sealed(
        *(lambda s, qpn=qpn: replace(s.write(), qpn=qpn) for qpn in (0, 1, 0xABCDEF, 0xFFFFFF))
    ),
    "other-transport": sealed(
        lambda s: replace(s.write(), opcode=p.UNRELIABLE | p.WRITE_ONLY),
        lambda s: s.packet(p.DATAGRAM | p.SEND_ONLY, p.DETH.pack(QKEY, OUR_QPN) + DATA),
        lambda s: s.packet(p.EXTENDED | p.WRITE_ONLY, bytes(4) + s.reth() + DATA),
        lambda s: replace(s.write(), opcode=0xE0 | p.WRITE_ONLY),
    ),
    "answers-to-nothing": sealed(
        lambda s: s.packet(p.ACKNOWLEDGE, ACK, psn=5),
        lambda s: s.packet(p.ACKNOWLEDGE, bytes([p.NAK_ACCESS, 0, 0, 0])),
        lambda s: s.packet(p.READ_RESPONSE_ONLY, ACK + DATA),
        lambda s: s.packet(p.ATOMIC_ACKNOWLEDGE, ACK + DATA),
    ),
    "bad-management": sealed(
        management(p.DETH.pack(MANAGEMENT_QKEY, 1) + CM_REQUEST[:100]),
        management(p.DETH.pack(MANAGEMENT_QKEY, 1) + b"\xff" * 256),
        management(p.DETH.pack(QKEY, 1) + CM_REQUEST),
    ),
}


@pytest.mark.parametrize(
    ("case", "family"), [*((case, "ipv4") for case in TO_BE_DROPPED), ("corrupted", "ipv6")]
)
def test_dropped_counted_and_harmless(hosts, case, family):
    scene = Scene(hosts, family=family)
    scene.target.receive(0, SIZE)
    datagrams = TO_BE_DROPPED[case](scene)
    for datagram in datagrams:
        scene.cable.send_raw(datagram)
        scene.settle()
    assert scene.is_untouched()
    assert (scene.target.sent(seconds=0), scene.target.received(seconds=0)) == (None, None)
    assert is_ack(scene.cable.ask(scene.write()))
    assert scene.target.get(0, len(DATA)) == DATA
    assert scene.finish() == len(datagrams)


@pytest.mark.parametrize("kind", [RC, UC], ids=["rc", "uc"])
def test_a_connected_qp_ignores_other_addresses(hosts, kind):
    scene, stranger = Scene(hosts, kind), ipv4_of(9)
    scene.far.node.configure(f"ip address add {stranger}/24 dev {INTERFACE}")
    opcode = p.WRITE_ONLY | (p.UNRELIABLE if kind == UC else 0)
    Cable(scene.far, stranger, scene.host.ipv4).send(replace(scene.write(), opcode=opcode))
    scene.settle()
    assert scene.is_untouched()
    assert scene.finish() == 1


def test_a_datagram_needs_the_right_qkey(hosts):
    scene = Scene(hosts, UD)
    scene.target.receive(0, SIZE)
    for qkey, data in (QKEY + 1, b"wrong key"), (QKEY, DATA):
        scene.cable.send(scene.packet(p.DATAGRAM | p.SEND_ONLY, p.DETH.pack(qkey, OUR_QPN) + data))
    assert scene.target.received()[:3] == (SUCCESS, 0, GRH + len(DATA))
    assert scene.finish() == 1


def test_replays_are_answered_but_take_no_effect(hosts):
    scene = Scene(hosts)
    scene.target.put(0, bytes(SIZE))
    for offset in 100, 200:
        scene.target.receive(offset, 50)
    requests = [scene.write(offset=8), scene.add(psn=1), scene.packet(p.SEND_ONLY, DATA, psn=2)]
    answers = [scene.cable.ask(request) for request in requests]
    assert scene.target.received()[:3] == (SUCCESS, 100, len(DATA))
    assert scene.target.get(0, 16) == struct.pack("Q", 1) + DATA

    scene.target.put(-GUARD, scene.before)
    write, add, send = (scene.cable.ask(request) for request in requests)
    assert is_ack(write) and is_ack(send)
    assert (add.opcode, add.psn, add.body[4:]) == (p.ATOMIC_ACKNOWLEDGE, answers[1].psn, bytes(8))
    assert scene.is_untouched()
    assert scene.target.received(seconds=0) is None
    assert scene.finish() >= 2


def test_a_replayed_read_is_checked_again(hosts):
    scene = Scene(hosts)
    read = scene.packet(p.READ_REQUEST, scene.reth())
    for _ in range(2):
        assert scene.cable.ask(read).body[4:] == scene.before[GUARD : GUARD + len(DATA)]
    scene.cable.send(replace(read, body=scene.reth(offset=SIZE)))
    assert scene.cable.ask(scene.write(psn=1)).opcode == p.ACKNOWLEDGE


def test_a_gap_gets_one_nak(hosts):
    scene = Scene(hosts)
    for psn in 1, 2, 3:
        scene.cable.send(scene.write(psn=psn))
    nak = scene.cable.receive()
    assert (nak.body[0], nak.psn) == (p.NAK_SEQUENCE, FIRST_PSN)
    assert scene.is_untouched()
    assert is_ack(scene.cable.ask(scene.write()))


def test_requests_beyond_their_rights_are_refused(hosts):
    scene = Scene(hosts)
    full = bytes(MTU)
    refusals = [
        (scene.write(rkey=scene.remote.rkey ^ 1), p.NAK_ACCESS),
        (scene.write(offset=-1), p.NAK_ACCESS),
        (scene.write(offset=SIZE - len(DATA) + 1), p.NAK_ACCESS),
        (scene.write(offset=-scene.remote.region - 4), p.NAK_ACCESS),
        (scene.packet(p.WRITE_FIRST, scene.reth(length=SIZE + 1) + full), p.NAK_ACCESS),
        (scene.packet(p.READ_REQUEST, scene.reth(length=SIZE + 1)), p.NAK_ACCESS),
        (scene.add(offset=SIZE), p.NAK_ACCESS),
        (scene.add(offset=4), p.NAK_INVALID),
        (scene.write(full, offset=SIZE - len(DATA)), p.NAK_INVALID),
        (scene.write(length=100), p.NAK_INVALID),
        (scene.write(2 * full, length=2 * MTU), p.NAK_INVALID),
        (scene.packet(p.WRITE_FIRST, scene.reth(offset=SIZE - len(DATA)) + full), p.NAK_INVALID),
        (scene.packet(p.WRITE_MIDDLE, full), p.NAK_INVALID),
        (scene.packet(p.SEND_LAST, DATA), p.NAK_INVALID),
    ]
    for number, (request, syndrome) in enumerate(refusals):
        scene.target.connect(scene.us, MTU)
        answer = scene.cable.ask(request)
        assert (answer.opcode, answer.body[0]) == (p.ACKNOWLEDGE, syndrome), number
        assert scene.is_untouched(), number
    scene.finish()


def test_a_write_cannot_outgrow_its_first_packet(hosts):
    scene = Scene(hosts)
    length = MTU + 4
    scene.cable.ask(scene.packet(p.WRITE_FIRST, scene.reth(SIZE - length, length) + bytes(MTU)))
    assert scene.cable.ask(scene.packet(p.WRITE_LAST, bytes(MTU), psn=1)).body[0] == p.NAK_INVALID
    assert scene.guards_are_untouched()


def test_a_response_cannot_outgrow_its_read(hosts):
    scene = Scene(hosts)
    scene.target.post(Work.READ, 0, len(DATA))
    assert scene.cable.receive().opcode == p.READ_REQUEST
    scene.cable.send(scene.packet(p.READ_RESPONSE_ONLY, ACK + bytes(MTU)))
    scene.settle()
    assert scene.target.everything()[GUARD + len(DATA) :] == scene.before[GUARD + len(DATA) :]
    completion = scene.target.sent(seconds=0)
    assert completion is None or completion.status != SUCCESS


def plausible_packet(scene, chance):
    """Right enough to get past the first checks, and wrong in any of the later ones."""
    transport = {RC: 0, UC: p.UNRELIABLE, UD: p.DATAGRAM, XRC: p.EXTENDED}[scene.target.kind]
    prefix = {UD: p.DETH.pack(QKEY, OUR_QPN), XRC: struct.pack(">I", scene.remote.srqn)}
    edges = [0, 8, MTU, MTU + 1, SIZE - MTU, SIZE - 8, SIZE, -8, 2**31, 2**32 - 1]
    reth = scene.reth(chance.choice(edges), chance.choice(edges) % 2**32)
    data = chance.randbytes(chance.choice([0, 4, 8, 12, MTU - 16, MTU, MTU + 4, 8000]))
    body = prefix.get(scene.target.kind, b"") + chance.choice([reth, reth, b"", ACK]) + data
    packet = scene.packet(
        transport | chance.randrange(32), body, chance.choice([0, 0, 0, 1, 2, -1])
    )
    return (
        flip(bytes(packet), chance.randrange(8 * len(bytes(packet))))
        if chance.random() < 0.2
        else packet
    )


@pytest.mark.parametrize("kind", [RC, UC, UD, XRC], ids=["rc", "uc", "ud", "xrc"])
def test_random_packets_stay_within_the_region(hosts, kind):
    scene, chance = Scene(hosts, kind), random.Random(kind)
    for _ in range(200):
        scene.target.connect(scene.us, MTU)
        scene.target.receive(SIZE - MTU, MTU)
        for _ in range(4):
            scene.cable.send(plausible_packet(scene, chance))
        scene.settle()
        while scene.target.received(seconds=0):
            pass
    assert scene.guards_are_untouched()
    assert scene.finish() > 0


@pytest.mark.parametrize("configuration", [DEFAULT], ids=str)
def test_a_flood_takes_no_memory(hosts):
    scene, chance = Scene(hosts), random.Random(0)

    def flood(rounds):
        for _ in range(rounds):
            for _ in range(8):
                request = CM_REQUEST[:24] + chance.randbytes(232)
                scene.cable.send(management(p.DETH.pack(MANAGEMENT_QKEY, 1) + request)(scene))
                scene.cable.send(scene.write(bytes(MTU), chance.randrange(1, 2**24), length=MTU))
            scene.settle()
        return scene.resident_kib()

    warm = flood(200)
    assert flood(800) - warm < 512
    assert scene.is_untouched() and scene.target.state() == READY


@pytest.mark.parametrize("configuration", [DEFAULT], ids=str)
def test_keys_do_not_repeat_from_run_to_run(hosts):
    keys = []
    for _ in range(16):
        puppet = Puppet(hosts[0])
        keys.append(puppet.remote.rkey)
        puppet.exit()
    varying_bits = sum(len({key >> bit & 1 for key in keys}) - 1 for bit in range(32))
    assert varying_bits >= 16
