"""Command lines that run in a cluster, for the tests and the benchmarks."""

import shlex

from tools.launch import Command


def pair_on_nodes(verbena: object, port: int, server: Command, client: Command) -> Command:
    """Runs `SERVER -p PORT` on node1, silenced, and then `CLIENT -p PORT node1` on node2."""
    serve = shlex.join(map(str, [*server, "-p", port]))
    call = shlex.join(map(str, [verbena, "on", "node2", "--", *client, "-p", port, "node1"]))
    script = f"""
        {serve} >/dev/null &
        until ss -Hltn 'sport = :{port}' | grep -q .; do kill -0 $! || exit 1; sleep 0.02; done
        {call} && wait $!
    """
    return ["sh", "-c", script]
