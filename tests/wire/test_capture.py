"""`--capture`, and the packets on the cable itself, as other implementations see them."""

import socket
from contextlib import suppress

import pytest

from harness.cm import wait_for_cm_listener
from harness.refusal import SETUP, assert_refused
from tests.wire import packets as p
from tests.wire.captures import ETHERNET_HEADER, check_icrcs, datagram_of, dissect, ip_packets
from tests.wire.puppet import RC, UC, UD, XRC, Puppet, Work, connect, pair
from tests.wire.workload import TRANSFERS, expect_atomics, expect_transfer
from tools.launch import LOOPBACK, finish_pair
from tools.network import INTERFACE, ROCE_PORT

MTU = 256
ALL_PROTOCOLS = 3
INVALIDATING = {0x16, 0x17}
OPCODES = {
    *range(0x15),
    *INVALIDATING,
    *(p.UNRELIABLE | opcode for opcode in range(0x0C)),
    *(p.DATAGRAM | opcode for opcode in (0x04, 0x05)),
    *(p.EXTENDED | opcode for opcode in range(0x15)),
}
CM_KINDS = {"REQ": 0x10, "REJ": 0x12, "REP": 0x13, "RTU": 0x14, "DREQ": 0x15, "DREP": 0x16}


def text(length):
    """Random bytes would now and then look like another protocol to tshark's heuristics."""
    return (b"verbena " * length)[:length]


def use_every_opcode(one, other):
    lengths = [101] if one.kind == UD else [101, 2 * MTU + 101]
    for length in lengths:
        for work in TRANSFERS[one.kind]:
            expect_transfer(one, other, work, data=text(length))
        if one.kind == RC:
            other.receive(0, length)
            one.perform(Work.SEND_WITH_INVALIDATE, 0, length, operands=[other.bind_window()])
            other.received()
    if one.kind in (RC, XRC):
        expect_atomics(one, other)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_every_opcode_in_both_directions(hosts, family):
    near, far = hosts
    packets = []
    for kind in RC, UC, UD, XRC:
        flags = ["--capture", f"{kind}.pcap"]
        one = Puppet(near, kind, address=getattr(near, family), flags=flags)
        other = Puppet(far, kind, address=getattr(far, family))
        connect(one, other, mtu=MTU)
        use_every_opcode(one, other)
        use_every_opcode(other, one)
        one.exit()
        packets += ip_packets(near.home / f"{kind}.pcap")
    check_icrcs(packets)
    near.run(["sh", "-c", "mergecap -w merged *.pcap"]).check()
    source = "ip.src" if family == "ipv4" else "ipv6.src"
    rows = dissect(near, "merged", source, "infiniband.bth.opcode")
    for host in hosts:
        assert {
            int(opcode) for sender, opcode in rows if sender == getattr(host, family)
        } == OPCODES


def sniffed(sniffer):
    sniffer.setblocking(False)
    frames = []
    with suppress(BlockingIOError):
        while True:
            frames.append(sniffer.recv(65536)[ETHERNET_HEADER:])
    port = ROCE_PORT.to_bytes(2, "big")
    return [each for each in frames if each[p.ip_header_size(each) + 2 :].startswith(port)]


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_icrcs_fit_the_headers_that_the_kernel_really_sends(hosts, family):
    for host in hosts:
        host.node.send_packets_singly()
    one, other = pair(hosts, family=family, mtu=MTU)
    sniffer = hosts[1].socket(socket.AF_PACKET, socket.SOCK_RAW)
    sniffer.bind((INTERFACE, ALL_PROTOCOLS))
    for work in Work.WRITE, Work.READ, Work.SEND:
        expect_transfer(one, other, work, 20 * MTU + 1)
        packets = sniffed(sniffer)
        assert len(packets) > 21
        check_icrcs(packets)


def test_one_capture_holds_a_whole_run_on_one_host(hosts):
    host = hosts[0]
    rping = f"rping -a {LOOPBACK} -C 3 -V"
    script = (
        f"{rping} -s & until [ -e go ]; do sleep .01; done; {rping} -c -p 1; {rping} -c && wait $!"
    )
    run = host.start(
        host.verbena_run("sh", "-c", script, flags=["--capture", "run.pcap"], netdev=None)
    )
    wait_for_cm_listener(host, run)
    (host.home / "go").touch()
    run.wait().check()

    check_icrcs(ip_packets(host.home / "run.pcap"))
    kinds = {kind for (kind,) in dissect(host, "run.pcap", "infiniband.mad.attributeid") if kind}
    assert {int(kind, 16) for kind in kinds} >= set(CM_KINDS.values())


@pytest.mark.parametrize("netdev", [None, INTERFACE])
def test_a_packet_within_the_host_appears_once(hosts, netdev):
    host = hosts[0]
    host.environment["VERBENA_CAPTURE"] = host.home / "run.pcap"
    expect_transfer(*connect(*(Puppet(host, UD, netdev=netdev) for _ in range(2))))
    assert len(ip_packets(host.home / "run.pcap")) == 1


def test_datagram_service_resolution(hosts):
    server, client = hosts
    serving = server.start(server.verbena_run("udaddy", "-b", server.ipv4))
    wait_for_cm_listener(server, serving)
    command = client.verbena_run("udaddy", "-s", server.ipv4, flags=["--capture", "run.pcap"])
    finish_pair(serving, client.start(command))
    check_icrcs(ip_packets(client.home / "run.pcap"))
    kinds = [kind for (kind,) in dissect(client, "run.pcap", "infiniband.mad.attributeid") if kind]
    assert set(kinds) == {"0x0017", "0x0018"}


def test_a_killed_process_leaves_its_packets_and_a_new_run_starts_afresh(hosts):
    near, far = hosts
    for message in b"an earlier run", b"the last words":
        one = Puppet(near, UD, flags=["--capture", "run.pcap"])
        expect_transfer(*connect(one, Puppet(far, UD)), data=message)
        one.process.kill()
    (packet,) = ip_packets(near.home / "run.pcap")
    assert p.Packet.parse(datagram_of(packet)).body[p.DETH.size :] == b"the last words"


def test_an_unusable_file_is_refused_at_the_start(sandbox):
    command = sandbox.verbena_run("echo", "ran", flags=["--capture", "/missing/run.pcap"])
    assert_refused(sandbox.run(command), SETUP, "/missing/run.pcap")
