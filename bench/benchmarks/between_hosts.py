"""Two hosts joined by a veth, beside TCP and UDP on the same cable."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from bench.benchmark import Benchmark, Probe, at_least, at_most
from bench.programs import BANDWIDTH, LATENCY, Quantity, size_text, verbena
from tools.launch import Command, Process, finish_pair
from tools.network import INTERFACE, JUMBO_MTU, STANDARD_MTU, Network, Node, has_udp_port

PORT = 18515
SECONDS = 2
# sockperf's smallest message.
SMALL, LARGE = 14, 64 * 1024
READS = 24_576


@contextmanager
def hosts(loss: int = 0, singly: bool = False, mtu: int = JUMBO_MTU) -> Iterator[tuple[Node, Node]]:
    with Network() as network:
        nodes = network.add_pair(mtu)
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
    return verbena("run", "--fabric", fabric, "--netdev", INTERFACE, "--", *program)


def run_perftest(nodes: tuple[Node, Node], quantity: Quantity, *program: object) -> float:
    program = (*program, "-F", f"--output={quantity.perftest_output}")
    server = under_verbena(nodes[0], *program)
    client = under_verbena(nodes[1], *program, nodes[0].ipv4)
    return float(client_output(nodes, server, client).split()[-1])


def stream(
    label: str, *program: object, loss: int = 0, singly: bool = False, mtu: int = JUMBO_MTU
) -> Probe:
    def measure() -> float:
        with hosts(loss, singly, mtu) as nodes:
            return run_perftest(nodes, BANDWIDTH, *program, "-s", LARGE)

    return Probe(label, measure)


def writes(label: str, iterations: int, loss: int = 0, singly: bool = False) -> Probe:
    return stream(label, "ib_write_bw", "-n", iterations, loss=loss, singly=singly)


def crowd_of_readers(qps: int) -> list[object]:
    return ["ib_read_bw", "-t", 8, "-q", qps, "-n", READS // qps]


def overhead(qps: int) -> Benchmark:
    def measure() -> float:
        with hosts(mtu=STANDARD_MTU) as nodes:
            run_perftest(nodes, BANDWIDTH, *crowd_of_readers(qps), "-s", LARGE)
            return sum(node.bytes_sent() for node in nodes) / (READS * LARGE)

    label = f"bytes sent for each byte read, -q {qps}"
    return Benchmark(f"wire-overhead-{qps}", "B", at_most(1.15), ours=Probe(label, measure))


def send_ping_pong() -> float:
    with hosts() as nodes:
        return run_perftest(nodes, LATENCY, "ib_send_lat", "-s", SMALL, "-n", 100_000)


def tcp_stream(mtu: int) -> Probe:
    def measure() -> float:
        with hosts(mtu=mtu) as nodes:
            server = ["iperf3", "--server", "--one-off", "--port", PORT]
            client = ["iperf3", "--client", nodes[0].ipv4, "--port", PORT, "--time", SECONDS]
            report = json.loads(client_output(nodes, server, [*client, "--json"]))
        return float(report["end"]["sum_received"]["bits_per_second"]) / 8 / 2**20

    return Probe("iperf3", measure)


def at_standard_mtu(operation: str) -> Benchmark:
    tool = f"ib_{operation}_bw"
    return Benchmark(
        f"wire-{operation}-1500",
        BANDWIDTH.unit,
        at_least(0.7),
        ours=stream(f"{tool}, {size_text(LARGE)}", tool, "-n", 40_000, mtu=STANDARD_MTU),
        against=tcp_stream(STANDARD_MTU),
    )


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
        at_least(1.3),
        ours=writes(f"ib_write_bw, {size_text(LARGE)}", 60_000),
        against=tcp_stream(JUMBO_MTU),
    ),
    *map(at_standard_mtu, ("write", "read")),
    *map(overhead, (1, 64, 256, 512, 1024)),
    Benchmark(
        "wire-many-qps",
        BANDWIDTH.unit,
        at_least(0.8),
        ours=stream("ib_read_bw, 512 QPs", *crowd_of_readers(512), mtu=STANDARD_MTU),
        against=stream("1 QP", *crowd_of_readers(1), mtu=STANDARD_MTU),
    ),
    Benchmark(
        "wire-latency",
        LATENCY.unit,
        at_most(1.25),
        ours=Probe(f"ib_send_lat, {size_text(SMALL)}", send_ping_pong),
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
