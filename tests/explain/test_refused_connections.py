"""A connection that is refused because of how its two ends were started says so."""

import shutil

import pytest

from harness.sandbox import NOBODY, RUNNER_IS_ROOT, Configuration, Sandbox

RPING = ["rping", "-a", "127.0.0.1", "-p", 7174, "-C", 1]


def serve(sandbox, flags=(), fabric="default"):
    server = sandbox.start(sandbox.verbena_run(*RPING, "-s", flags=[*flags, "--fabric", fabric]))

    def listens():
        tool = sandbox.build / "tests/tools/cm_listeners"
        return any(sandbox.run([tool, place]).stdout for place in sandbox.fabrics.rglob(fabric))

    server.wait_until(listens, "listened through librdmacm")


def lines_of_client(sandbox, flags=()):
    result = sandbox.run(sandbox.verbena_run(*RPING, "-c", flags=flags))
    assert "RDMA_CM_EVENT_REJECTED, error 8" in result.stderr
    return [line for line in result.stderr.splitlines() if line.startswith("verbena: ")]


def test_quiet_prints_nothing(sandbox):
    assert len(lines_of_client(sandbox)) == 1
    assert lines_of_client(sandbox, ["--quiet"]) == []


def test_a_listener_in_another_fabric(sandbox):
    serve(sandbox, fabric="theirs")
    (line,) = lines_of_client(sandbox)
    assert "(rping) in fabric 'theirs'; give both ends the same --fabric" in line


@pytest.mark.parametrize("flags", [["--capture", "packets"], ["--link", "wire"]], ids=" ".join)
@pytest.mark.parametrize("side", ["it", "this process"])
def test_the_wire_on_one_side_only(sandbox, side, flags):
    serve(sandbox, flags if side == "it" else [])
    (line,) = lines_of_client(sandbox, [] if side == "it" else flags)
    assert f"(rping), uses another link: only {side} sends packets" in line


@pytest.mark.skipif(not RUNNER_IS_ROOT, reason="only root can act as two users")
@pytest.mark.parametrize("as_root", [True, False], ids=["root", "user"])
def test_a_listener_of_another_user(sandbox, build, as_root):
    shutil.chown(sandbox.fabrics, 0)
    sandbox.fabrics.chmod(0o1777)
    serve(sandbox)
    with Sandbox(build, Configuration(root=as_root), user=NOBODY - 1) as client:
        client.environment["VERBENA_DIR"] = sandbox.fabrics
        (line,) = lines_of_client(client)
    if as_root:
        assert f"(rping) in fabric 'default' of another user, uid {NOBODY}" in line
    else:
        assert f"it may be in a fabric of uid {NOBODY}" in line
