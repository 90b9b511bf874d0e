"""Profiles: what they report, what they enforce, and how their files are read."""

import re
from errno import EINVAL, ENOMEM, EOPNOTSUPP

import pytest

from harness.cm import rping_pair
from tools.launch import LOOPBACK, reserved_port

FEATURES = [
    "atomics",
    "srq",
    "uc",
    "xrc",
    "multicast",
    "memory_windows",
    "device_memory",
    "on_demand_paging",
    "tag_matching",
    "raw_packet",
    "wr_api",
    "timestamps",
    "import",
    "domains",
    "null_mr",
    "rereg_mr",
    "resize_cq",
]
LIMITS = ["max_qp_wr", "max_sge", "max_inline_data", "max_cqe"]


def write_profile(sandbox, content):
    path = sandbox.home / "card.profile"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path.name


def probe(sandbox, profile, *launcher):
    program = sandbox.build / "tests/tools/probe_device"
    output = sandbox.output(sandbox.verbena_run(*launcher, program, flags=["--profile", profile]))
    return {name: int(result) for name, result in map(str.split, output.splitlines())}


def refusals(results):
    return {name: err for name, err in results.items() if err and name != "protection_domains"}


def refusal_of(feature):
    return EINVAL if feature == "atomics" else EOPNOTSUPP


def devinfo(sandbox, profile):
    report = sandbox.output(sandbox.verbena_run("ibv_devinfo", "-v", flags=["--profile", profile]))
    return dict(re.findall(r"^[ \t]*(\w+):[ \t]+(\S+)", report, re.MULTILINE))


def test_the_default_refuses_nothing(sandbox):
    results = probe(sandbox, "default")
    assert refusals(results) == {}
    assert results["protection_domains"] == 100


def test_minimal_refuses_every_optional_verb(sandbox):
    results = probe(sandbox, "minimal")
    expected = {feature: refusal_of(feature) for feature in FEATURES}
    assert refusals(results) == expected | dict.fromkeys(LIMITS, EINVAL)
    assert results["protection_domains"] == 16


def test_minimal_advertises_what_it_enforces(sandbox):
    expected = {
        "max_qp": "64",
        "max_qp_wr": "1024",
        "max_sge": "2",
        "max_pd": "16",
        "max_srq": "0",
        "max_mw": "0",
        "max_mcast_grp": "0",
        "max_tso": "0",
        "atomic_cap": "ATOMIC_NONE",
        "active_mtu": "1024",
    }
    fields = devinfo(sandbox, "minimal")
    assert {name: fields[name] for name in expected} == expected


@pytest.mark.parametrize("feature", FEATURES)
def test_each_feature_goes_alone(sandbox, feature):
    gone = [feature, "xrc", "tag_matching"] if feature == "srq" else [feature]
    results = probe(sandbox, write_profile(sandbox, f"{feature} = off"))
    assert refusals(results) == {name: refusal_of(name) for name in gone}


def test_the_size_of_a_region_can_be_limited(sandbox):
    results = probe(sandbox, write_profile(sandbox, "max_mr_size = 255K"))
    assert refusals(results) == dict.fromkeys(
        ["one_region", "two_regions", "region_after_dereg"], EINVAL
    )


@pytest.mark.parametrize(("switch", "expected"), [("on", {"two_regions": ENOMEM}), ("off", {})])
def test_the_memlock_limit_binds_only_if_asked(sandbox, switch, expected):
    profile = write_profile(sandbox, f"memlock = {switch}")
    assert refusals(probe(sandbox, profile, "prlimit", f"--memlock={300 << 10}")) == expected


@pytest.mark.parametrize(("switch", "is_refused"), [("off", True), ("on", False)])
def test_a_strict_profile_can_grant_the_right_to_pin(sandbox, switch, is_refused):
    profile = write_profile(sandbox, f"strict = on\ncap_ipc_lock = {switch}")
    refused = refusals(probe(sandbox, profile, "prlimit", f"--memlock={300 << 10}"))
    assert (refused.get("two_regions") == ENOMEM) == is_refused


@pytest.mark.parametrize(
    "content",
    [
        b"version = 1\nmax_qp = 12\nmtu = 2048\n",
        b"MAX_QP=12\r\nMtu\t=\t2k",
        b"\xef\xbb\xbf  max_qp = 12  # caf\xc3\xa9\n\n\n# mtu = 256\nmtu = 2048\n",
        "max_qp\u00a0=\u00a012\nmtu = 2048\u00a0".encode(),
        b"max_qp = 12\rmtu = 2048\r",
        "max_qp = 12\r\nmtu = 2048\r\n".encode("utf-16"),
    ],
)
def test_how_a_file_is_typed_makes_no_difference(sandbox, content):
    fields = devinfo(sandbox, write_profile(sandbox, content))
    assert (fields["max_qp"], fields["max_mtu"]) == ("12", "2048")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("max_qps = 1", "'max_qps' is not a key: use version, .* max_qp, .* memlock$"),
        ("max_qp 1", "not of the form key = value"),
        ("max_qp = 0", "from 1 to 65536"),
        ("max_qp = -1", "from 1 to 65536"),
        ("max_qp = 1,000", "from 1 to 65536"),
        ("max_qp =", "from 1 to 65536"),
        ("max_sge = 31", "from 1 to 30"),
        ("max_mr_size = 99999999999999999999", "a whole number"),
        ("mtu = 1500", "256, 512, 1024, 2048 or 4096"),
        ("srq = maybe", "on or off"),
        ("link_layer = iwarp", "ethernet or infiniband"),
        ("version = 2", "reads version 1"),
        ("name = ../x", "letters, digits or"),
        ("name = " + "x" * 24, "1 to 23"),
        ("vendor_id = 0x1000000", "from 0 to 16777215"),
        ("vendor_part_id = 0x", "a whole number"),
        ("gid_layout = mlx4", "default, soft-roce or connectx"),
        ("base =", "name or a file"),
        ("base = nothing", "there is no profile"),
        ("base = card.profile", "a loop"),
    ],
)
def test_a_mistake_names_its_line_and_the_remedy(sandbox, line, advice):
    profile = write_profile(sandbox, f"# A card\n\n{line}\n")
    result = sandbox.run(sandbox.verbena_run("true", flags=["--profile", profile]))
    assert result.status == 2
    assert re.fullmatch(rf"verbena: \S*/card\.profile:3: .*{advice}.*\n", result.stderr)


def test_a_missing_profile_lists_the_built_in_ones(sandbox):
    result = sandbox.run(sandbox.verbena_run("true", flags=["--profile", "minimum"]))
    assert result.status == 2
    assert "default, minimal, infiniband, connectx, soft-roce or a file" in result.stderr


def test_infiniband_has_lids_and_no_wire(sandbox):
    fields = devinfo(sandbox, "InfiniBand")
    assert (fields["link_layer"], fields["port_lid"]) == ("InfiniBand", "1")
    flags = ["--profile", "infiniband", "--link", "wire"]
    result = sandbox.run(sandbox.verbena_run("true", flags=flags))
    assert result.status == 2
    assert "one host" in result.stderr


@pytest.mark.parametrize("flags", [[], ["-g", 0]], ids=["lid", "gid"])
@pytest.mark.parametrize("kind", ["rc", "uc", "ud", "srq"])
def test_pingpong_on_infiniband(sandbox, kind, flags):
    sandbox.environment["VERBENA_PROFILE"] = "infiniband"
    for side in sandbox.run_pair(f"ibv_{kind}_pingpong", "-e", "-c", "-n", 50, *flags):
        assert "50 iters in" in side.stdout
        assert "invalid data" not in side.stdout


def test_qperf_on_infiniband_needs_no_connection_manager(sandbox):
    sandbox.environment["VERBENA_PROFILE"] = "infiniband"
    tests = ["rc_lat", "ud_lat"]
    with reserved_port() as port:
        qperf = ["qperf", "--listen_port", port]
        sandbox.start(sandbox.verbena_run(*qperf)).wait_for_listener(port)
        output = sandbox.output(sandbox.verbena_run(*qperf, LOOPBACK, "-t", 1, *tests))
    assert re.findall(r"^(\w+):\n +latency += +[1-9]", output, re.MULTILINE) == tests


@pytest.mark.parametrize("profile", ["minimal", "infiniband"])
def test_rping_runs_on_each_built_in_profile(sandbox, profile):
    sandbox.environment["VERBENA_PROFILE"] = profile
    rping_pair(sandbox, LOOPBACK)
