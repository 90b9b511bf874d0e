"""Runs of ucx_perftest, for any version of it."""

from tests.middleware.traffic import Traffic
from tools.launch import run_pair

ITERATIONS = 50
# UCP connects RC queue pairs by datagram, so it needs both. `-x` picks one transport beneath UCP.
RC, UD = "rc_verbs,ud_verbs", "ud_verbs"
# UCX_TLS, arguments, message size, and the kinds of request that must have carried the messages.
RUNS = {
    "rc-tag_lat": (RC, "-t tag_lat", 8, ["send"]),
    "rc-tag_bw": (RC, "-t tag_bw", 1 << 20, ["read", "write"]),
    "rc-ucp_put_bw": (RC, "-t ucp_put_bw", 1 << 16, ["write"]),
    "rc-ucp_get": (RC, "-t ucp_get", 1 << 16, ["read"]),
    "rc-ucp_fadd": (RC, "-t ucp_fadd", 8, ["atomic", "send"]),
    "rc-am_lat": (RC, "-t am_lat -x rc_verbs -d verbena0:1", 8, ["send"]),
    "ud-tag_lat": (UD, "-t tag_lat", 8, ["send"]),
    "ud-tag_bw": (UD, "-t tag_bw", 1 << 16, ["send"]),
    "ud-am_lat": (UD, "-t am_lat -x ud_verbs -d verbena0:1", 8, ["send"]),
}


def check_perftest(sandbox, program, run):
    transports, arguments, size, kinds = RUNS[run]
    sandbox.environment["UCX_TLS"] = transports
    traffic = Traffic(sandbox)
    command = [program, *arguments.split(), "-s", size, "-n", ITERATIONS, "-w", 1]
    server, client = run_pair(sandbox.verbena_run(*command), start=sandbox.start)
    assert "Final:" in client.stdout
    for side in server, client:
        complaints = [
            line
            for line in (side.stdout + side.stderr).splitlines()
            if ("ERROR" in line or "WARN" in line) and "CPU affinity" not in line
        ]
        assert complaints == []
    assert traffic.total("bytes", kinds) >= ITERATIONS * size
