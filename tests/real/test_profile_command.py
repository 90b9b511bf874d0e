"""verbena profile."""

import re
from pathlib import Path

import pytest

from tests.real.cases import check_likeness

SOFT_ROCE = Path(__file__).with_name("soft-roce.devinfo").read_text()
BUILT_IN = ["default", "minimal", "infiniband", "connectx", "soft-roce"]
SHORT_LISTING = "hca_id:\trxe0\n\tvendor_id:\t0xffffff\n\t\tport:\t1\n\t\t\tlink_layer:\tEthernet\n"
PASTED = {
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "old-mac": lambda text: text.replace("\n", "\r").encode(),
    "web": lambda text: text.replace("\t", "\u00a0 ").encode(),
    "mail": lambda text: re.sub("(?m)^", "> > ", text).encode(),
    "log": lambda text: re.sub("(?m)^", "2026-01-02T03:04:05Z [node1]: ", text).encode(),
    "report": lambda text: (
        f"max_qp: 3 is too few (why?)\n# ibv_devinfo\n{SHORT_LISTING}\n```\n$ ibv_devinfo -v\n"
        f"{text}```\nWe want max_cq: 5, ODP_SUPPORT and link_layer: InfiniBand.\n"
    ).encode(),
}


def profile(sandbox, *arguments, **options):
    return sandbox.output([sandbox.command, "profile", *arguments], **options)


def settings(text):
    return dict(re.findall(r"^(\w+) = (\S+)", text, re.M))


def devinfo(sandbox, name):
    flags = ["--profile", name]
    return sandbox.output(sandbox.verbena_run("ibv_devinfo", "-v", flags=flags), VERBENA_REAL=None)


def devinfo_under(sandbox, text):
    (sandbox.home / "printed").write_text(text)
    return devinfo(sandbox, "printed")


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_printed_profile_gives_the_same_device(sandbox, name):
    printed = profile(sandbox, name)
    assert devinfo_under(sandbox, printed) == devinfo(sandbox, name)
    assert profile(sandbox, "printed") == printed


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_profile_from_devinfo_gives_the_same_devinfo(sandbox, name):
    listing = devinfo(sandbox, name)
    assert devinfo_under(sandbox, profile(sandbox, "--from", "-", stdin=listing)) == listing


def test_soft_roce_is_imitated(sandbox):
    printed = profile(sandbox, "--from", "-", stdin=SOFT_ROCE)
    check_likeness(SOFT_ROCE, printed, devinfo_under(sandbox, printed))
    assert settings(printed)["gid_layout"] == "soft-roce"
    assert "does not show these" in printed


@pytest.mark.parametrize("how", PASTED)
def test_pasting_makes_no_difference(sandbox, how):
    (sandbox.home / "pasted").write_bytes(PASTED[how](SOFT_ROCE))
    expected = profile(sandbox, "--from", "-", stdin=SOFT_ROCE)
    assert profile(sandbox, "--from", "pasted") == expected


def test_one_of_several_devices_is_chosen(sandbox):
    both = SOFT_ROCE + SOFT_ROCE.replace("rxe0", "irdma-a1").replace("\t32767", "\t99")
    first = settings(profile(sandbox, "--from", "-", stdin=both))
    second = settings(profile(sandbox, "--from", "-", "irdma-a1", stdin=both))
    assert (first["name"], first["max_cqe"]) == ("rxe", "32767")
    assert (second["name"], second["max_cqe"]) == ("irdma_a", "99")


def test_an_srq_has_limits_of_its_own(sandbox):
    (sandbox.home / "small").write_text("max_srq_wr = 8")
    program = ["ibv_srq_pingpong", "-q", 1, "-r", 9]
    result = sandbox.run(sandbox.verbena_run(*program, flags=["--check", "--profile", "small"]))
    assert "max_wr 9 is above the device's max_srq_wr, 8" in result.stderr


def test_a_real_device_is_queried_and_tried(real):
    expected = settings(profile(real, "default")) | {"strict": "on"}
    assert settings(profile(real, "--real")) == expected
    assert settings(profile(real, "--real", "verbena0")) == expected
    missing = real.run([real.command, "profile", "--real", "mlx5_7"])
    assert (missing.status, missing.stdout) == (125, "")
    assert "no device mlx5_7" in missing.stderr


@pytest.mark.parametrize(
    ("arguments", "text", "complaint"),
    [
        ([], "", "no profile given"),
        (["nameless"], "", "there is no profile nameless"),
        (["default", "minimal"], "", "unexpected argument 'minimal'"),
        (["--real", "--from", "-"], "", "not both"),
        (["--from", "absent"], "", "cannot read absent"),
        (["--from", "/dev/zero"], "", "is longer than"),
        (["--from", "-"], "hello", "no line 'hca_id: NAME'"),
        (["--from", "-", "mlx5_0"], SOFT_ROCE, "no line 'hca_id: mlx5_0'"),
        (["--from", "-"], SHORT_LISTING, "has no vendor_part_id for rxe0"),
        (["--from", "-"], SOFT_ROCE[: SOFT_ROCE.index("tso_caps")], "has no active_mtu for rxe0"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_refused(sandbox, arguments, text, complaint):
    result = sandbox.run([sandbox.command, "profile", *arguments], stdin=text)
    assert (result.status, result.stdout) == (2, "")
    assert complaint in result.stderr
