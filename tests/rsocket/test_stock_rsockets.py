"""The rsocket programs of rdma-core."""

import random
from pathlib import Path

import pytest

from harness.sandbox import WAYS_TO_REACH_MEMORY
from tools.launch import LOOPBACK

SHORT_RUN = ("-I", 3, "-C", 10, "-S", 200_000)


def stream(sandbox, *program, host=LOOPBACK):
    """Returns the names of the measurements, on which both sides must agree."""
    server = sandbox.start(sandbox.verbena_run("stdbuf", "-oL", *program, "-b", host))
    server.wait_for_output("usec/xfer")  # It prints its heading once it listens.
    client = sandbox.run(sandbox.verbena_run(*program, "-s", host)).check()
    names = []
    for side in (client, server.wait().check()):
        # These programs can print a failure and still exit with 0.
        assert side.stderr == "", str(side)
        names.append([line.split()[0] for line in side.stdout.splitlines()[1:]])
    assert names[0] == names[1]
    return names[0]


def test_rstream_with_its_defaults(sandbox):
    sizes = ("64", "4k", "64k", "1m")
    expected = [f"{size}_{kind}" for kind in ("lat", "bw") for size in sizes]
    assert stream(sandbox, "rstream") == expected


@pytest.mark.parametrize("mode", "bnar")
def test_rstream_modes(sandbox, mode):
    assert stream(sandbox, "rstream", *SHORT_RUN, "-T", mode, "-T", "v") == ["custom"]


def test_rstream_over_ipv6(sandbox):
    addresses = Path("/proc/net/if_inet6")
    if not addresses.exists() or f"{1:032x}" not in addresses.read_text():
        pytest.skip("loopback has no IPv6 address")
    assert stream(sandbox, "rstream", *SHORT_RUN, "-T", "v", host="::1") == ["custom"]


@pytest.mark.parametrize("mode", "bna")
def test_riostream_modes(sandbox, mode):
    assert stream(sandbox, "riostream", *SHORT_RUN, "-T", mode) == ["custom"]


@pytest.mark.parametrize("configuration", WAYS_TO_REACH_MEMORY, ids=str)
def test_riostream_delivers_the_data(sandbox):
    run = ("-I", 10, "-C", 1, "-S", 200_000, "-T", "v")
    assert stream(sandbox, "riostream", *run) == ["custom"]


@pytest.mark.parametrize("configuration", WAYS_TO_REACH_MEMORY, ids=str)
def test_rcopy(sandbox):
    contents = random.Random(1).randbytes(3_000_001)
    (sandbox.home / "original").write_bytes(contents)
    sandbox.give(sandbox.home / "original")
    server = sandbox.start(sandbox.verbena_run("rcopy"))
    server.wait_for_output("waiting for connection")
    for name in ("first", "second"):
        sandbox.output(sandbox.verbena_run("rcopy", "original", f"{LOOPBACK}:{name}"))
        assert (sandbox.home / name).read_bytes() == contents
