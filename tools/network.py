"""Hosts made of network namespaces, for the tests and the benchmarks. They need no privilege."""

import os
import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from tools.launch import Command, Process, Starter

INTERFACE = "wire0"
ROCE_PORT = 4791
STANDARD_MTU, JUMBO_MTU = 1500, 9000
_SYSTEM_PATH = "PATH=/usr/sbin:/usr/bin:/sbin:/bin"
_HOLD = ["sh", "-c", "echo ready && exec sleep infinity"]


def ipv4_of(number: int) -> str:
    """This and the next are from the ranges for documentation."""
    return f"198.51.100.{number}"


def ipv6_of(number: int) -> str:
    return f"2001:db8::{number}"


def _enter(pid: int, *namespaces: str) -> Command:
    return ["nsenter", "--target", pid, *namespaces, "--preserve-credentials"]


@dataclass(frozen=True)
class Node:
    """One host. Its programs run as the user who made it, and cannot change its network."""

    number: int
    pid: int
    _as_owner: Command
    _start: Starter

    @property
    def ipv4(self) -> str:
        return ipv4_of(self.number)

    @property
    def ipv6(self) -> str:
        return ipv6_of(self.number)

    def as_user(self, command: Command) -> Command:
        return [*self._as_owner, *_enter(self.pid, "--net", "--uts", "--user"), *command]

    def as_administrator(self, command: Command) -> Command:
        return [*self._as_owner, *_enter(self.pid, "--net", "--uts"), *command]

    def configure(self, *lines: str) -> str:
        script = ["env", _SYSTEM_PATH, "sh", "-ec", "\n".join(lines)]
        with self._start(self.as_administrator(script)) as process:
            return process.wait().check().stdout

    def bring_up(self, mtu: int) -> None:
        self.configure(
            f"hostname host{self.number}",
            f"ip link set {INTERFACE} addrgenmode none",
            f"ip address add {self.ipv4}/24 dev {INTERFACE}",
            f"ip address add {self.ipv6}/64 dev {INTERFACE} nodad",
            "ip link set lo up",
            f"ip link set {INTERFACE} mtu {mtu} up",
        )

    def send_packets_singly(self) -> None:
        """A veth carries a batch of UDP segments as one unit, where a cable has packets."""
        self.configure(f"ip link set {INTERFACE} gso_max_segs 1")

    def lose(self, percent: int) -> None:
        """Drops this share of the RoCE datagrams that arrive, and nothing else."""
        chance = f"numgen random mod 100 lt {percent}" if percent < 100 else ""
        self.configure(
            "nft flush ruleset",
            "nft add table inet loss",
            "nft add chain inet loss input '{ type filter hook input priority 0; }'",
            f"nft add rule inet loss input udp dport {ROCE_PORT} {chance} counter drop",
        )

    def bytes_sent(self) -> int:
        """On the interface. It counts the Ethernet, IP and UDP headers once for a whole batch."""
        table = Path(f"/proc/{self.pid}/net/dev").read_text()
        return int(table.partition(f"{INTERFACE}:")[2].split()[8])

    def await_carrier(self) -> None:
        """The kernel notices it a little late, and drops what is sent until then."""
        self.configure(f"until ip link show {INTERFACE} | grep -q 'state UP'; do sleep .01; done")

    def lost(self) -> int:
        rules = self.configure("nft list chain inet loss input")
        return sum(map(int, re.findall(r"counter packets (\d+)", rules)))


class Network(ExitStack):
    """Owns the namespaces, which end with the `with` block and the programs in them."""

    def __init__(self, start: Starter = Process, uid: int | None = None) -> None:
        super().__init__()
        self._start = start
        self._uid = os.geteuid() if uid is None else uid
        self._owner: int | None = None

    def _hold(self, command: Command) -> int:
        holder = self.enter_context(self._start([*command, *_HOLD]))
        holder.wait_for_output("ready")
        return holder.pid

    def add_node(self, number: int) -> Node:
        """A host with no interface yet."""
        if self._owner is None:
            self._owner = self._hold(["unshare", "--map-root-user", "--net"])
        as_owner = _enter(self._owner, "--user")
        # The inner user namespace turns the owner's root back into an ordinary user.
        as_user = ["unshare", f"--map-user={self._uid}", f"--map-group={self._uid}"]
        pid = self._hold([*as_owner, "unshare", "--net", "--uts", *as_user])
        return Node(number, pid, as_owner, self._start)

    def add_pair(self, mtu: int = JUMBO_MTU) -> tuple[Node, Node]:
        """Two hosts, and a veth between them."""
        one, other = self.add_node(1), self.add_node(2)
        one.configure(f"ip link add {INTERFACE} type veth peer name {INTERFACE} netns {other.pid}")
        for node in one, other:
            node.bring_up(mtu)
        for node in one, other:
            node.await_carrier()
        return one, other

    def add_switch(self, count: int, mtu: int = JUMBO_MTU) -> list[Node]:
        """That many hosts, each with a veth to one bridge."""
        nodes = [self.add_node(number) for number in range(1, count + 1)]
        switch = self.add_node(count + 1)
        switch.configure("ip link add switch up type bridge")
        for node in nodes:
            switch.configure(
                f"ip link add port{node.number} mtu {mtu} master switch up"
                f" type veth peer name {INTERFACE} netns {node.pid}"
            )
            node.bring_up(mtu)
        for node in nodes:
            node.await_carrier()
        switch.configure("while bridge link | grep -qv forwarding; do sleep .01; done")
        return nodes


def udp_ports(pid: int) -> set[int]:
    """Those of every socket in the process's network namespace."""
    tables = (Path(f"/proc/{pid}/net/{name}").read_text() for name in ("udp", "udp6"))
    rows = (row.split() for table in tables for row in table.splitlines()[1:])
    return {int(row[1].rpartition(":")[2], 16) for row in rows}


def has_udp_port(pid: int, port: int) -> bool:
    return port in udp_ports(pid)
