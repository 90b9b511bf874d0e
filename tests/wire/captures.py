"""Judges capture files: by tshark, by scapy and by our own ICRC."""

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import RawPcapReader

from tests.wire.packets import ICRC_SIZE, UDP, icrc_of, ip_header_size

ETHERNET_HEADER = 14
LINK_HEADERS = {1: ETHERNET_HEADER, 101: 0}  # By pcap's link type.
# The pingpongs ask for that hop limit.
HARMLESS = ("", '"Time To Live" only 1')


def ip_packets(path):
    with path.open("rb") as file:
        reader = RawPcapReader(file)
        return [frame[LINK_HEADERS[reader.linktype] :] for frame, _ in reader]


def datagram_of(ip_packet):
    return ip_packet[ip_header_size(ip_packet) + UDP.size :]


def check_icrcs(packets):
    seen_by_scapy = set()
    for packet in packets:
        opcode = datagram_of(packet)[0]
        assert packet[-ICRC_SIZE:] == icrc_of(packet[:-ICRC_SIZE]), f"opcode {opcode:#x}"
        # Scapy is slow, and knows the ICRC over IPv4 only.
        if packet[0] >> 4 == 4 and opcode not in seen_by_scapy:
            seen_by_scapy.add(opcode)
            assert packet[-ICRC_SIZE:] == IP(packet)[BTH].compute_icrc(b""), f"opcode {opcode:#x}"


def dissect(host, path, *fields):
    """These fields of each packet. tshark must take all as InfiniBand, and object to none."""
    names = ["frame.protocols", "_ws.malformed", "_ws.expert.message", *fields]
    options = [word for name in names for word in ("-e", name)]
    command = [
        "tshark",
        "-n",
        "-r",
        path,
        "-o",
        "ip.check_checksum:TRUE",
        "-o",
        "udp.check_checksum:TRUE",
        "-T",
        "fields",
        *options,
    ]
    rows = [line.split("\t") for line in host.run(command).check().stdout.splitlines()]
    for number, (protocols, malformed, objection, *_) in enumerate(rows, 1):
        assert "udp:infiniband" in protocols, f"packet {number}"
        assert not malformed and objection in HARMLESS, f"packet {number}: {protocols}"
    return [row[3:] for row in rows]
