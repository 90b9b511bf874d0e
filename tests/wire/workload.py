"""Traffic between two puppets, with every byte and completion checked."""

import random
import struct

from tests.wire.puppet import GRH, RC, SUCCESS, UC, UD, XRC, Work

COUNTER = struct.Struct("Q")
IMMEDIATE = 0x0A0B0C0D
SENDS = (Work.SEND, Work.SEND_WITH_IMMEDIATE)
WRITES = (Work.WRITE, Work.WRITE_WITH_IMMEDIATE)
WITH_IMMEDIATE = (Work.SEND_WITH_IMMEDIATE, Work.WRITE_WITH_IMMEDIATE)
RELIABLE = (*SENDS, *WRITES, Work.READ)
TRANSFERS = {RC: RELIABLE, XRC: RELIABLE, UC: (*SENDS, *WRITES), UD: SENDS}


def expect_transfer(source, target, work=Work.SEND, length=100, data=None):
    """One request between the starts of the regions."""
    data = data or random.randbytes(length)
    start = GRH if source.kind == UD else 0
    holder, taker = (target, source) if work == Work.READ else (source, target)
    if data:
        holder.put(0, data)
    is_received = work in SENDS + WITH_IMMEDIATE
    if is_received:
        target.receive(0, target.size)
    source.perform(work, 0, len(data), operands=[IMMEDIATE])
    if source.kind == UC and not is_received:
        # Nothing acknowledges the write, but a later message cannot overtake it.
        target.receive(0, target.size)
        source.perform(Work.SEND, 0, 0)
        assert target.received().status == SUCCESS
    if is_received:
        arrival = target.received()
        assert (arrival.status, arrival.length) == (SUCCESS, start + len(data))
        assert work not in WITH_IMMEDIATE or arrival.immediate == IMMEDIATE
    assert taker.get(start, len(data)) == data


def expect_atomics(source, target):
    target.put(0, COUNTER.pack(40))
    source.perform(Work.FETCH_AND_ADD, 8, 8, to=0, operands=[2])
    source.perform(Work.COMPARE_AND_SWAP, 16, 8, to=0, operands=[42, 2**63 + 1])
    assert source.get(8, 16) == COUNTER.pack(40) + COUNTER.pack(42)
    assert target.get(0, 8) == COUNTER.pack(2**63 + 1)


class Stream:
    """A seeded mixture of reliable requests, all in flight together. Each has a place of its own.

    The fetch-and-adds share the first word, so one that ran twice or out of turn shows in the rest.
    """

    def __init__(self, source, target, seed, count=200):
        self._source, self._target = source, target
        chance = random.Random(seed)
        self._requests = []
        offset, largest = COUNTER.size, source.size // count - 2 * COUNTER.size
        for _ in range(count):
            work = chance.choice([*RELIABLE, Work.FETCH_AND_ADD])
            length = chance.randint(0, chance.choice([64, largest]))
            length = COUNTER.size if work == Work.FETCH_AND_ADD else length
            self._requests.append((work, offset, length))
            offset += length + 1
        self._ours = bytearray(chance.randbytes(source.size))
        self._theirs = bytearray(COUNTER.pack(0) + chance.randbytes(target.size - COUNTER.size))
        source.put(0, self._ours)
        target.put(0, self._theirs)
        self._receives = [each for each in self._requests if each[0] in SENDS + WITH_IMMEDIATE]
        for _, offset, length in self._receives:
            target.receive(offset, length)

    def post(self):
        for work, offset, length in self._requests:
            to = 0 if work == Work.FETCH_AND_ADD else offset
            self._source.post(work, offset, length, to, operands=[offset])
        return self

    def _apply(self, work, offset, length):
        place = slice(offset, offset + length)
        if work == Work.FETCH_AND_ADD:
            self._ours[place] = self._theirs[: COUNTER.size]
            COUNTER.pack_into(self._theirs, 0, COUNTER.unpack_from(self._theirs)[0] + offset)
        elif work == Work.READ:
            self._ours[place] = self._theirs[place]
        else:
            self._theirs[place] = self._ours[place]

    def check(self):
        for request in self._requests:
            assert self._source.sent()[:2] == (SUCCESS, request[1]), request
            self._apply(*request)
        for work, offset, length in self._receives:
            arrival = self._target.received()
            assert arrival[:3] == (SUCCESS, offset, length)
            assert work not in WITH_IMMEDIATE or arrival.immediate == offset
        assert self._target.received(seconds=0) is None
        for puppet, expected in (self._source, self._ours), (self._target, self._theirs):
            assert first_difference(puppet.get(0, puppet.size), expected) is None


def first_difference(actual, expected):
    if actual == expected:
        return None
    return next(
        offset for offset, (a, b) in enumerate(zip(actual, expected, strict=True)) if a != b
    )
