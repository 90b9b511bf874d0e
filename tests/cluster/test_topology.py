"""Topology files: what they set, how they may be spelled, and their errors."""

import pytest

from harness.refusal import USAGE, assert_refused

pytestmark = pytest.mark.parametrize("isolation", ["namespaces"])

FILE = """\
version = 1
nodes = head, a, b  # the program starts on the first
nics = 2
a.profile = small.profile
b.profile = minimal
head<->a.latency_us = 2.5
a->*.rail2.gbps = 10
rail2.cut = off
"""
SPELLINGS = {
    "plain": FILE.encode(),
    "windows": FILE.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "utf-16": FILE.encode("utf-16"),
    "tight": FILE.replace(" ", "").strip().encode(),
    "loose": FILE.replace("<->", " <-> ").replace(".rail2.", " . rail2 . ").encode(),
    "capitals": b"".join(
        (key.upper() + "=" + value + "\n").encode()
        for key, value in (line.split("=") for line in FILE.splitlines())
    ),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_it_names_the_nodes_their_devices_and_their_profiles(sandbox, cluster, spelling):
    folder = sandbox.home / "elsewhere"
    folder.mkdir()
    (folder / "racks").write_bytes(SPELLINGS[spelling])
    (folder / "small.profile").write_text("max_qp = 7\n")
    script = "echo $(ibv_devinfo -v | sed -n 's/.*max_qp://p')"
    flags = ["--topology", "elsewhere/racks", "--each"]
    assert sorted(sandbox.output(cluster("sh", "-c", script, flags=flags)).splitlines()) == [
        "[a] 7 7",
        "[b] 64 64",
        "[head] 65536 65536",
    ]


def test_a_path_that_it_cuts_carries_nothing(sandbox, cluster):
    (sandbox.home / "racks").write_text("nodes = 2\nnode1<->node2.cut = on\n")
    program = [sandbox.build / "bench/scale_nodes", "meeting"]
    result = sandbox.run(cluster(*program, flags=["--topology", "racks", "--each"]))
    assert result.status == 1 and "RETRY_EXC_ERR" in result.stderr, str(result)


@pytest.mark.parametrize(
    ("line", "mention"),
    [
        ("nonsense", "key = value"),
        ("colour = red", "not a key"),
        ("version = 2", "reads version 1"),
        ("nodes = 3", "has named the nodes"),
        ("nics = 0", "1 to 16"),
        ("c.profile = minimal", "'c' is not a node"),
        ("a.profile = absent", "absent"),
        ("a->a.cut = on", "joins two nodes"),
        ("a->b.cut = maybe", "on or off"),
        ("a->b.gbps = 2,5", "such as 2.5"),
        ("a->b.latency_us = -1", "from 0"),
        ("a->b.speed = 1", "not a key"),
        ("rail2.cut = on", "not a rail"),
    ],
)
def test_an_error_names_its_line(sandbox, cluster, line, mention):
    (sandbox.home / "racks").write_text(f"nodes = a, b\n\n{line}\n")
    result = sandbox.run(cluster("true", flags=["--topology", "racks"]))
    assert_refused(result, USAGE, "racks:3: ", mention)


@pytest.mark.parametrize(
    ("path", "mention"),
    [("absent", "cannot read"), ("/dev/null", "names no nodes"), ("/dev/zero", "longer than")],
)
def test_a_file_that_is_no_topology(sandbox, cluster, path, mention):
    assert_refused(sandbox.run(cluster("true", flags=["--topology", path])), USAGE, mention)
