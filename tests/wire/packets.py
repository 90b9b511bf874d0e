"""RoCEv2 packets, written from the InfiniBand specification and sharing nothing with src/."""

import ipaddress
import struct
import zlib
from dataclasses import dataclass

from tools.network import ROCE_PORT

SEND_FIRST, SEND_MIDDLE, SEND_LAST, SEND_ONLY = 0x00, 0x01, 0x02, 0x04
WRITE_FIRST, WRITE_MIDDLE, WRITE_LAST, WRITE_ONLY = 0x06, 0x07, 0x08, 0x0A
READ_REQUEST, READ_RESPONSE_ONLY = 0x0C, 0x10
ACKNOWLEDGE, ATOMIC_ACKNOWLEDGE, FETCH_AND_ADD = 0x11, 0x12, 0x14
UNRELIABLE, DATAGRAM, EXTENDED = 0x20, 0x60, 0xA0
CNP = 0x81
NAK_SEQUENCE, NAK_INVALID, NAK_ACCESS = 0x60, 0x61, 0x62
MANAGEMENT_QPN, MANAGEMENT_QKEY = 1, 0x80010000

BTH = struct.Struct(">BBHII")
RETH = struct.Struct(">QII")  # Address, key, length.
ATOMIC_ETH = struct.Struct(">QIQQ")  # Address, key, addend, comparand.
DETH = struct.Struct(">II")  # Q_Key, source QP.
UDP = struct.Struct(">4H")
ICRC_SIZE = 4
LOW_24 = 0xFFFFFF


@dataclass(frozen=True)
class Packet:
    """From the base transport header up to the ICRC. `body` has the other headers and the data."""

    opcode: int
    qpn: int
    psn: int
    body: bytes = b""
    pkey: int = 0xFFFF
    version: int = 0

    def __bytes__(self):
        pad = -len(self.body) % 4
        wants_ack = 1 << 31
        fields = pad << 4 | self.version, self.pkey, self.qpn, wants_ack | self.psn & LOW_24
        return BTH.pack(self.opcode, *fields) + self.body + bytes(pad)

    @classmethod
    def parse(cls, datagram):
        opcode, flags, pkey, qpn, psn = BTH.unpack_from(datagram)
        body = datagram[BTH.size : -ICRC_SIZE - (flags >> 4 & 3)]
        return cls(opcode, qpn & LOW_24, psn & LOW_24, body, pkey, flags & 15)


def ip_header_size(ip_packet):
    return 40 if ip_packet[0] >> 4 == 6 else 4 * (ip_packet[0] & 15)


def icrc_of(ip_packet):
    """Takes an IP packet without its ICRC. What routers may change counts as ones."""
    masked, udp = bytearray(ip_packet), ip_header_size(ip_packet)
    if ip_packet[0] >> 4 == 6:
        masked[0] |= 0x0F
        variant = [1, 2, 3, 7]
    else:
        variant = [1, 8, 10, 11]
    for offset in [*variant, udp + 6, udp + 7, udp + UDP.size + 4]:
        if offset < len(masked):
            masked[offset] = 0xFF
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + masked))


def seal(data, source, destination):
    """Adds the ICRC that fits the headers of an unconnected socket that forbids fragmenting."""
    ends = ipaddress.ip_address(source).packed + ipaddress.ip_address(destination).packed
    length = UDP.size + len(data) + ICRC_SIZE
    if ":" in source:
        ip = struct.pack(">IHBB", 6 << 28, length, 17, 0)
    else:
        ip = struct.pack(">BBHHHBBH", 0x45, 0, 20 + length, 0, 0x4000, 0, 17, 0)
    return data + icrc_of(ip + ends + UDP.pack(ROCE_PORT, ROCE_PORT, length, 0) + data)
