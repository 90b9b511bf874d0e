"""Runs the stock uDAPL programs, for the tests and the benchmarks."""

import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tools.launch import LOOPBACK, POLL_SECONDS, Command, Process, Result, Starter

# dtest, dtestcm and dtestx trade addresses over this TCP port, and have no option to change it.
EXCHANGE_PORT = 15828


@contextmanager
def exchange_port() -> Iterator[None]:
    """Takes turns with every other runner in this network namespace."""
    with socket.socket(socket.AF_UNIX) as lock:
        while True:
            try:
                lock.bind(f"\0verbena-port-{EXCHANGE_PORT}")
                break
            except OSError:
                time.sleep(POLL_SECONDS)
        yield


def run_dtest(server: Command, client: Command, start: Starter = Process) -> tuple[Result, Result]:
    """Runs a pair that uses the exchange port. Both sides must succeed."""
    with exchange_port(), start(server) as serving:
        serving.wait_for_listener(EXCHANGE_PORT)
        with start([*client, "-h", LOOPBACK]) as calling:
            called = calling.wait().check()
            return serving.wait().check(), called


def run_dapltest(server: Command, client: Command, start: Starter = Process) -> Result:
    """Runs one client, which must succeed, against a server of its own."""
    with start(server) as serving:
        serving.wait_for_output("Service Point Ready")
        with start(client) as calling:
            return calling.wait().check()


def dapltest_finished(client: Result, figure: str) -> bool:
    """A run within one tick of dapltest's clock has no figures."""
    return figure in client.stdout or "Test completed successfully" in client.stdout
