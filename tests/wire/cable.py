"""The test's own end of a RoCE connection."""

import socket

from tests.wire.packets import Packet, seal
from tools.network import ROCE_PORT

OUR_QPN = 0x123
CONGESTION_EXPERIENCED = 3
IP_MTU_DISCOVER, IP_PMTUDISC_DO = 10, 2


class Cable:
    """Port 4791 of one address, held by the test."""

    def __init__(self, host, source, destination):
        self._ends = source, destination
        self._socket = host.socket(
            socket.AF_INET6 if ":" in source else socket.AF_INET, socket.SOCK_DGRAM
        )
        self._socket.setsockopt(socket.IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)
        self._socket.bind((source, ROCE_PORT))

    def mark_packets(self):
        """What is sent from now on says that it has met congestion."""
        self._socket.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, CONGESTION_EXPERIENCED)
        if self._socket.family == socket.AF_INET6:
            self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_TCLASS, CONGESTION_EXPERIENCED)

    def seal(self, packet):
        return seal(bytes(packet), *self._ends)

    def send_raw(self, datagram):
        self._socket.sendto(datagram, (self._ends[1], ROCE_PORT))

    def send(self, packet):
        self.send_raw(self.seal(packet))

    def receive(self, qpn=OUR_QPN):
        while (packet := Packet.parse(self._socket.recv(65536))).qpn != qpn:
            pass
        return packet

    def ask(self, packet, qpn=OUR_QPN):
        self.send(packet)
        return self.receive(qpn)
