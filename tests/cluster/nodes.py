"""A cluster that a test works from outside, with puppets and stock programs on its nodes."""

import itertools
import re
import signal

from tests.wire.hosts import Host
from tests.wire.puppet import RC, Puppet, connect

# A QP with this timeout gives up after 8 tries of 34 ms.
IMPATIENT = 13


class Node:
    """It has as much of a host as a puppet needs."""

    call_back = Host.call_back

    def __init__(self, nodes, number):
        self._nodes, self.name = nodes, f"node{number}"
        self.ipv4 = f"{10 if nodes.isolation == 'namespaces' else 127}.1.0.{number}"

    def __getattr__(self, name):
        return getattr(self._nodes.sandbox, name)

    @property
    def _serials(self):
        return self._nodes.serials

    def verbena_run(self, *program):
        return [self.command, "on", "--fabric", self._nodes.fabric, self.name, "--", *program]

    def launch(self, *program):
        return self.start(self.verbena_run(*program))


class Machine:
    """The same for a puppet that is in no cluster."""

    call_back = Host.call_back

    def __init__(self, sandbox, *flags):
        self._sandbox, self._flags, self._serials = sandbox, flags, Nodes.serials
        gids = sandbox.run(self.verbena_run("ibv_devinfo", "-v")).check().stdout
        self.ipv4 = re.search(r"::ffff:([\d.]+)", gids)[1]

    def __getattr__(self, name):
        return getattr(self._sandbox, name)

    def verbena_run(self, *program):
        return self._sandbox.verbena_run(*program, flags=self._flags)


class Nodes:
    serials = itertools.count()

    def __init__(self, sandbox, isolation, link="auto", count=3, flags=()):
        self.sandbox, self.isolation = sandbox, isolation
        self.fabric = f"nodes{next(self.serials)}"
        options = ["--isolation", isolation, "--link", link, "--fabric", self.fabric, *flags]
        if "--topology" not in flags:
            options += ["--nodes", count]
        self.process = sandbox.start(
            [sandbox.command, "cluster", *options, "--", "sh", "-c", "echo up; exec sleep 600"]
        )
        # Its fabric has to be gone before the sandbox is.
        sandbox.callback(self.stop)
        self.process.wait_for_output("up")

    def __getitem__(self, number):
        return Node(self, number)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        self.process.wait()

    def fault_command(self, *rules):
        return [self.sandbox.command, "fault", "--fabric", self.fabric, *rules]

    def fault(self, *rules):
        self.sandbox.output(self.fault_command(*rules))

    def pair(self, one, other, kind=RC, **path):
        return connect(Puppet(self[one], kind), Puppet(self[other], kind), **path)
