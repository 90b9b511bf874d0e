"""A sandbox on a host of its own."""

import itertools
import select
import socket
from collections import Counter

from harness.python import PYTHON
from harness.sandbox import Sandbox
from tests.middleware.traffic import Traffic
from tools.launch import TIMEOUT_SECONDS, finish_pair
from tools.network import INTERFACE

EXCHANGE_PORT = 18515  # Where perftest and the pingpongs listen.
HAND_OVER_SOCKET = """
import socket, sys
made = socket.socket(*map(int, sys.argv[2:]))
with socket.socket(socket.AF_UNIX) as test:
    test.connect(sys.argv[1])
    socket.send_fds(test, [b"."], [made.fileno()])
"""


def is_readable(endpoint):
    return bool(select.select([endpoint], [], [], 0)[0])


class Host(Sandbox):
    """Its programs run in the node's namespaces, with `--netdev` and a fabric of their own."""

    def __init__(self, build, configuration, node):
        super().__init__(build, configuration)
        self.node = node
        self.ipv4, self.ipv6 = node.ipv4, node.ipv6
        self.traffic = Traffic(self)
        self._serials = itertools.count()

    def verbena_run(self, *program, flags=(), netdev=INTERFACE):
        return super().verbena_run(
            *program, flags=[*(["--netdev", netdev] if netdev else []), *flags]
        )

    def start(self, command, stdin="", **variables):
        return super().start(self.node.as_user(command), stdin, **variables)

    def start_as_administrator(self, command, **variables):
        return super().start(self.node.as_administrator(command), **variables)

    def call_back(self, start):
        """Calls `start` with a Unix socket's path. Gives its process, and that one's connection."""
        path = self.home / f"socket{next(self._serials)}"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(str(path))
            self.give(path)
            listener.listen()
            process = start(path)
            process.wait_until(lambda: is_readable(listener), "connected to the test")
            connection = self.enter_context(listener.accept()[0])
        connection.settimeout(TIMEOUT_SECONDS)
        return process, connection

    def socket(self, family, kind, protocol=0):
        """A socket that the test holds, but that belongs to this host's network."""
        script = [PYTHON, "-IS", "-c", HAND_OVER_SOCKET]
        numbers = [int(family), int(kind), protocol]
        _, connection = self.call_back(
            lambda path: self.start_as_administrator([*script, path, *numbers])
        )
        made = self.enter_context(socket.socket(fileno=socket.recv_fds(connection, 1, 1)[1][0]))
        made.settimeout(TIMEOUT_SECONDS)
        return made

    def dropped(self):
        """What the processes that have exited dropped, by cause."""
        return sum((Counter(report["dropped"]) for report in self.traffic.reports()), Counter())


def run_between(server, client, *program, flags=()):
    """Runs a pair that meets over TCP. Both sides must succeed."""
    serving = server.start(server.verbena_run(*program, flags=flags))
    serving.wait_for_listener(EXCHANGE_PORT)
    return finish_pair(serving, client.start(client.verbena_run(*program, server.ipv4)))
