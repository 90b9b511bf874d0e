"""Scapy judges what TSO and checksum offload put on the segment, when stock pyverbs asks."""

import json
import random
from pathlib import Path

import pytest
from scapy.layers.inet import IP, TCP, UDP, IPOption_Router_Alert
from scapy.layers.inet6 import IPv6, IPv6ExtHdrDestOpt, IPv6ExtHdrHopByHop
from scapy.layers.l2 import Dot1AD, Dot1Q, Ether

RELAY = Path(__file__).with_name("relay.py").read_text()
ETHERNET = Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")
IPV4 = {"src": "192.0.2.1", "dst": "192.0.2.2", "id": 0xFFFE, "flags": "DF"}
IPV6 = {"src": "2001:db8::1", "dst": "2001:db8::2", "fl": 0x12345}
NETWORKS = {
    "ipv4": ETHERNET / IP(**IPV4),
    "ipv4-options": ETHERNET / IP(**IPV4, options=[IPOption_Router_Alert()]),
    "ipv4-two-tags": ETHERNET / Dot1AD(vlan=4) / Dot1Q(vlan=5) / IP(**IPV4),
    "ipv6": ETHERNET / IPv6(**IPV6),
    "ipv6-vlan": ETHERNET / Dot1Q(vlan=5) / IPv6(**IPV6),
    "ipv6-options": ETHERNET / IPv6(**IPV6) / IPv6ExtHdrHopByHop() / IPv6ExtHdrDestOpt(),
}
FIRST_SEQUENCE = 2**32 - 2000
SIZES_AND_MSS = [(0, 1460), (1, 1460), (2920, 1460), (2921, 1460), (5000, 537), (100_000, 8960)]

each_network = pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)


def relay(sandbox, requests):
    command = sandbox.verbena_run("/usr/bin/python3", "-c", RELAY, flags=["--devices", "2"])
    text = json.dumps([(header.hex(), data.hex(), mss) for header, data, mss in requests])
    lines = sandbox.output(command, stdin=text).splitlines()
    return [[bytes.fromhex(frame) for frame in line.split()] for line in lines]


def on_the_wire(packet):
    """Scapy works out every length and checksum that the packet leaves unset."""
    return bytes(packet).ljust(60, b"\0")


def tcp(flags, offset=0):
    sequence = (FIRST_SEQUENCE + offset) % 2**32
    return TCP(seq=sequence, ack=9, flags=flags, options=[("Timestamp", (1, 2))])


def segments(network, payload, mss):
    offsets = range(0, len(payload) or 1, mss)
    for index, offset in enumerate(offsets):
        flags = "AE" + "C" * (offset == 0) + "PF" * (offset == offsets[-1])
        packet = network / tcp(flags, offset) / payload[offset : offset + mss]
        if IP in packet:
            packet[IP].id = (IPV4["id"] + index) % 2**16
        yield on_the_wire(packet)


@each_network
def test_segments_equal_those_that_scapy_builds(sandbox, network):
    header = bytes(network / tcp("AECPF"))
    requests = [(header, random.Random(size).randbytes(size), mss) for size, mss in SIZES_AND_MSS]
    expected = [list(segments(network, payload, mss)) for _, payload, mss in requests]
    assert relay(sandbox, requests) == expected


def with_wrong_checksums(packet):
    packet = packet.copy()
    for layer in (IP, TCP, UDP):
        if layer in packet:
            packet[layer].chksum = 0xBAD
    return bytes(packet)


@each_network
def test_checksums_equal_those_that_scapy_computes(sandbox, network):
    packets = [
        network / transport / random.Random(size).randbytes(size)
        for transport in (tcp("A"), UDP(sport=1, dport=2))
        for size in (0, 1, 64, 1401)
    ]
    # This payload makes the sum zero, which UDP has to send as all ones.
    zeroed = bytes(network / UDP(sport=1, dport=2) / bytes(2))
    packets.append(network / UDP(sport=1, dport=2) / zeroed[-4:-2])
    requests = [(b"", with_wrong_checksums(packet), 0) for packet in packets]
    assert relay(sandbox, requests) == [[on_the_wire(packet)] for packet in packets]


def test_the_example(sandbox):
    assert sandbox.output(sandbox.verbena_run(sandbox.build / "examples/tso")).splitlines() == [
        "id 1, sequence 1000, 1460 bytes, checksums right",
        "id 2, sequence 2460, 1460 bytes, checksums right",
        "id 3, sequence 3920, 1080 bytes, PSH, checksums right",
    ]
