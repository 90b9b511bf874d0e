"""Two hosts joined by a veth with MTU 9000, beside TCP and UDP on the same cable."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bench.benchmark import Benchmark, Probe, at_least, at_most
from bench.programs import BANDWIDTH, LATENCY, Quantity, size_text
from tools.launch import BUILD, Command, Process, finish_pair
from tools.network import INTERFACE, Network, Node, has_udp_port

PORT = 18515
SECONDS = 2
# sockperf's smallest message.
SMALL, LARGE = 14, 64 * 1024


@contextmanager
def hosts(loss: int = 0, singly: bool = False) -> Iterator[tuple[Node, Node]]:
    with Network() as network:
        nodes = network.add_pair()
        for node in nodes:
            if loss:
                node.lose(loss)
            if singly:
                node.send_packets_singly()
        yield nodes


def start_pinned(node: Node, command: Command) -> Process:
    cpus = sorted(os.sched_getaffinity(0))
    cpu = cpus[0] if node.number == 1 else cpus[-1]
    return Process(node.as_user(["taskset", "--cpu-list", cpu, *command]))


def client_output(nodes: tuple[Node, Node], server: Command, client: Command) -> str:
    with start_pinned(nodes[0], server) as serving:
        serving.wait_for_listener(PORT)
        with start_pinned(nodes[1], client) as calling:
            return finish_pair(serving, calling)[1].stdout


def under_verbena(node: Node, *program: object) -> Command:
    fabric = f"bench-{os.getpid()}-{node.number}"
    return [BUILD / "bin/verbena", "run", "--fabric", fabric, "--netdev", INTERFACE, "--", *program]


def perftest(
    tool: str, quantity: Quantity, size: int, iterations: int, loss: int = 0, singly: bool = False
) -> Callable[[], float]:
    program = [tool, "-F", "-s", size, "-n", iterations, f"--output={quantity.perftest_output}"]

    def measure() -> float:
        with hosts(loss, singly) as nodes:
            server = under_verbena(nodes[0], *program)
            client = under_verbena(nodes[1], *program, nodes[0].ipv4)
            return float(client_output(nodes, server, client).split()[-1])

    return measure


def writes(label: str, iterations: int, loss: int = 0, singly: bool = False) -> Probe:
    return Probe(label, perftest("ib_write_bw", BANDWIDTH, LARGE, iterations, loss, singly))


def tcp_stream() -> float:
    with hosts() as nodes:
        server = ["iperf3", "--server", "--one-off", "--port", PORT]
        client = ["iperf3", "--client", nodes[0].ipv4, "--port", PORT, "--time", SECONDS, "--json"]
        report = json.loads(client_output(nodes, server, client))
    return float(report["end"]["sum_received"]["bits_per_second"]) / 8 / 2**20


def udp_ping_pong() -> float:
    with hosts() as (server, client):
        flags = ["--ip", server.ipv4, "--port", PORT, "--nonblocked"]
        with start_pinned(server, ["sockperf", "server", *flags]) as serving:
            serving.wait_until(lambda: has_udp_port(server.pid, PORT), "opened its port")
            ping = ["sockperf", "ping-pong", *flags, "--msg-size", SMALL, "--time", 1]
            with start_pinned(client, ping) as calling:
                output = calling.wait().check().stdout
    return float(re.findall(r"Latency is ([\d.]+) usec", output)[0])


BENCHMARKS = [
    Benchmark(
        "wire-bandwidth",
        BANDWIDTH.unit,
        at_least(1),
        ours=writes(f"ib_write_bw, {size_text(LARGE)}", 60_000),
        against=Probe("iperf3", tcp_stream),
    ),
    Benchmark(
        "wire-latency",
        LATENCY.unit,
        at_most(1.5),
        ours=Probe(
            f"ib_send_lat, {size_text(SMALL)}", perftest("ib_send_lat", LATENCY, SMALL, 100_000)
        ),
        against=Probe("sockperf", udp_ping_pong),
    ),
    # Here nftables sees, and drops, a batch of packets at a time.
    Benchmark(
        "wire-loss",
        BANDWIDTH.unit,
        at_least(0.25),
        ours=writes("1% of batches lost", 20_000, loss=1),
        against=writes("no loss", 20_000),
    ),
    Benchmark(
        "wire-loss-each",
        BANDWIDTH.unit,
        at_least(0.25),
        ours=writes("1% of packets lost", 8_000, loss=1, singly=True),
        against=writes("no loss", 8_000, singly=True),
    ),
]
