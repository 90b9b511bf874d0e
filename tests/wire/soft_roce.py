"""Stock programs against Linux's Soft-RoCE in a guest. Only `make interop` runs this file."""

import os
import shlex
import socket
from pathlib import Path

import pytest

from harness.cm import wait_for_cm_listener
from harness.sandbox import Configuration
from tests.wire.captures import check_icrcs, dissect, ip_packets
from tests.wire.hosts import EXCHANGE_PORT, Host, is_readable
from tools.launch import TIMEOUT_SECONDS
from tools.network import INTERFACE, Network, ipv4_of, ipv6_of

OURS, GUEST = ipv4_of(1), ipv4_of(2)
COMMAND_PORT = 7000
# Soft-RoCE puts the link-local address first.
OUR_GID, GUEST_GID = 0, 1
LISTENING, STATUS = "The server listens.", "Exit status: "
# Each connection takes one command, and carries its output back.
GUEST_LOOP = f"""
while exec 3<>/dev/tcp/{OURS}/{COMMAND_PORT} && read -r command <&3; do
    (eval "$command"; echo "{STATUS}$?") >&3 2>&3
done
"""
UNTIL_LISTENING = (
    f"until ss -ltn | grep -q :{EXCHANGE_PORT} || rdma resource show cm_id | grep -q LISTEN"
    " || ! kill -0 $!; do sleep .1; done"
)
# Each with what its server and its client add, and what the client prints if it worked.
PROGRAMS = {
    "rping -V -v -C 10 -S 5000 -a {server}": ("-s", "-c", "rdma-ping-9"),
    "udaddy": ("-b {server}", "-s {server}", "data transfers complete"),
    **{
        f"ibv_{kind}_pingpong -g {{gid}} -n 100 -c -s {size}": ("", "{server}", "100 iters")
        for kind, size in [("rc", 5000), ("uc", 5000), ("ud", 1000)]
    },
    # A client takes the server's number of outstanding READs as its own, and Soft-RoCE's is 128.
    **{
        f"ib_{kind}_bw -x {{gid}} -F -n 100 {flags}": ("", "{server}", "#bytes")
        for kind, flags in [("write", ""), ("read", "-o 16"), ("atomic", "-o 16")]
    },
}


class Guest:
    def __init__(self, host, launcher):
        self._listener = host.socket(socket.AF_INET, socket.SOCK_STREAM)
        self._listener.bind((OURS, COMMAND_PORT))
        self._listener.listen()
        command = [*launcher, "--tap", INTERFACE, "--address", f"{GUEST}/24", "bash", "-c"]
        self.process = host.start_as_administrator([*command, GUEST_LOOP], **os.environ)
        self.process.wait_until(lambda: is_readable(self._listener), "called from the guest")

    def start(self, command):
        """Gives the command's output as a file."""
        with self._listener.accept()[0] as connection:
            connection.settimeout(TIMEOUT_SECONDS)
            connection.sendall(f"{command}\n".encode())
            return connection.makefile()

    def shut_down(self):
        self._listener.accept()[0].close()
        self.process.wait()


def read_up_to(output, mark):
    lines = []
    for line in output:
        lines.append(line)
        if mark in line:
            return "".join(lines)
    pytest.fail(f"the guest never said {mark!r}:\n{''.join(lines)}")


@pytest.fixture(scope="module")
def host(build):
    with Network() as network:
        node = network.add_node(1)
        node.configure(f"ip tuntap add {INTERFACE} mode tap")
        node.bring_up(mtu=1500)
        # As the caller, whose files the guest command needs.
        with Host(build, Configuration(root=True), node) as host:
            yield host


@pytest.fixture(scope="module")
def guest(host):
    launcher = shlex.split(os.environ["GUEST"])
    if "/" in launcher[0]:
        launcher[0] = Path(launcher[0]).resolve()
    guest = Guest(host, launcher)
    yield guest
    guest.shut_down()


@pytest.mark.parametrize("server", [OURS, GUEST], ids=["we-serve", "guest-serves"])
@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.split()[0])
def test_against_soft_roce(host, guest, program, server):
    serving, calling, success = PROGRAMS[program]
    our_role, their_role = (serving, calling) if server == OURS else (calling, serving)
    words = f"{program} {our_role}".format(server=server, gid=OUR_GID).split()
    ours = host.verbena_run(*words, flags=["--capture", "run.pcap"])
    theirs = f"timeout 60 {program} {their_role}".format(server=server, gid=GUEST_GID)

    if server == GUEST:
        output = guest.start(f"{theirs} & {UNTIL_LISTENING}; echo {LISTENING}; wait $!")
        read_up_to(output, LISTENING)
    with host.start(ours) as process:
        if server == OURS:
            if "{gid}" in program:
                process.wait_for_listener(EXCHANGE_PORT)
            else:
                wait_for_cm_listener(host, process)
            output = guest.start(theirs)
        with output:
            said = read_up_to(output, STATUS)
        assert said.endswith(f"{STATUS}0\n"), f"{said}\n{process.kill()}"
        result = process.wait().check()
    assert success in (said if server == OURS else result.stdout)

    check_icrcs(ip_packets(host.home / "run.pcap"))
    assert {source for (source,) in dissect(host, "run.pcap", "ip.src")} == {OURS, GUEST}


def serve(guest, program):
    output = guest.start(f"timeout 60 {program} & {UNTIL_LISTENING}; echo {LISTENING}; wait $!")
    read_up_to(output, LISTENING)
    return output


def run_in(guest, command):
    with guest.start(command) as output:
        said = read_up_to(output, STATUS)
    assert said.endswith(f"{STATUS}0\n"), said


def test_a_connected_qp_sends_with_the_routes_hop_limit(host, guest):
    """ibv_rc_pingpong asks for a hop limit of 1, which would not cross a router."""
    words = ["ibv_rc_pingpong", "-n", "10", "-g"]
    with serve(guest, " ".join([*words, str(GUEST_GID)])):
        host.output(host.verbena_run(*words, str(OUR_GID), GUEST, flags=["--capture", "hops.pcap"]))
    sent = {ttl for source, ttl in dissect(host, "hops.pcap", "ip.src", "ip.ttl") if source == OURS}
    assert sent == {"64"}


def test_packets_over_ipv6_need_no_udp_checksum(host, guest):
    run_in(guest, f"ip address add {ipv6_of(2)}/64 dev eth0 nodad")
    with serve(guest, f"rping -s -C 10 -a {ipv6_of(2)}"):
        ours = host.verbena_run("rping", "-c", "-V", "-v", "-C", "10", "-a", ipv6_of(2))
        assert "rdma-ping-9" in host.output(ours)


def test_a_client_that_was_killed_can_connect_again(host, guest):
    """On this profile each run has the same GUID and the same QP number."""
    client = ["rping", "-c", "-v", "-p", "7200", "-a", GUEST]
    flags = ["--profile", "connectx"]
    run_in(guest, f"timeout 60 rping -s -P -p 7200 -a {GUEST} &>/dev/null & {UNTIL_LISTENING}")
    for _ in range(3):
        with host.start(host.verbena_run("stdbuf", "-oL", *client, flags=flags)) as process:
            process.wait_for_output("rdma-ping-3")
            process.kill()
    assert "rdma-ping-9" in host.output(host.verbena_run(*client, "-C", "10", flags=flags))


def test_the_kernels_nvme_initiator_uses_a_target_of_ours(host, guest):
    options = f"transport=rdma,traddr={OURS},nqn=nqn.2014-08.org.example:disk,nr_io_queues=1"
    steps = [
        "modprobe nvme-rdma",
        f"echo {options} >/dev/nvme-fabrics",
        "timeout 30 sh -c 'until [ -e /dev/nvme0n1 ]; do sleep .1; done'",
        "seq 1000000 | head -c 4M >/tmp/disk",
        "dd if=/tmp/disk of=/dev/nvme0n1 bs=1M oflag=direct",
        "dd if=/dev/nvme0n1 bs=1M iflag=direct | cmp - /tmp/disk",
        "echo 1 >/sys/class/nvme/nvme0/delete_controller",
    ]
    with host.start(
        host.verbena_run(host.build / "tests/tools/nvme_target", OURS, "disk")
    ) as target:
        wait_for_cm_listener(host, target)
        run_in(guest, " && ".join(steps))
        target.wait().check()
    numbers = "".join(f"{number}\n" for number in range(1, 1_000_001))
    assert (host.home / "disk").read_text() == numbers[: 4 << 20]
