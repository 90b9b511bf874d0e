"""The stock uDAPL programs on our provider, and how the command offers it."""

import re

import pytest

from harness.sandbox import Configuration, copy_build
from tools.dapl import dapltest_finished, run_dapltest, run_dtest
from tools.launch import LOOPBACK


def on_verbena(sandbox, words, provider="verbena"):
    return sandbox.verbena_run("stdbuf", "-oL", *words.split(), "-P", provider)


def expect_pair(sandbox, words, verdict, client_flags=()):
    command = on_verbena(sandbox, words)
    results = run_dtest(command, [*command, *client_flags], sandbox.start)
    for result in results:
        assert verdict in result.stdout, str(result)
        assert not re.search(r"\b(error|err)\b", result.stdout + result.stderr, re.I), str(result)
    return results


@pytest.mark.parametrize("mode", ["", "-p", "-c", "-w", "-W -D -B 20"])
def test_dtest(sandbox, mode):
    expect_pair(sandbox, f"dtest -b 4096 {mode}", "DAPL Test Complete. PASSED")


@pytest.mark.parametrize("mode", ["-c 100", "-c 100 -w"])
def test_dtestcm(sandbox, mode):
    expect_pair(sandbox, f"dtestcm {mode}", "DAPL Connection Test Complete")


def test_dtestx_with_atomics_and_counters(sandbox):
    for result in expect_pair(sandbox, "dtestx -p", "immed/atomic test PASSED"):
        assert "CMP_SWAP test - PASSED" in result.stdout
        assert "FETCH_ADD test - PASSED" in result.stdout
        assert "DCNT_EP_POST_FETCH_ADD = 2" in result.stdout


@pytest.mark.parametrize("mode", ["-u", "-U 16", "-U 8 -m"])
def test_dtestx_over_ud(sandbox, mode):
    expect_pair(sandbox, f"dtestx {mode}", "UD test PASSED", ["-c"])


@pytest.mark.parametrize(("mode", "service"), [("-c 4 -B 4", "RC"), ("-u -c 3", "UD")])
def test_dtestsrq(sandbox, mode, service):
    command = on_verbena(sandbox, f"dtestsrq {mode}")
    server = sandbox.start(command)
    server.wait_for_output("ready on port")
    for result in (sandbox.run([*command, "-h", LOOPBACK]), server.wait()):
        assert f"DAPL {service} SRQ Test Complete" in result.check().stdout, str(result)


@pytest.mark.parametrize(
    ("test", "figure"),
    [
        ("T -i 20 -V client SR 256 server SR 256 client RW 4096 server RR 4096", "Total RDMA Read"),
        ("T -i 5 -t 2 -w 2 -r -P client SR 256 2 server SR 256 2", "Total Send"),
        ("P -i 100 -m p RW 4096", "raw: RW, 100"),
        ("P -i 100 -m b RR 4096", "raw: RR, 100"),
    ],
)
def test_dapltest(sandbox, test, figure):
    command = sandbox.verbena_run("stdbuf", "-oL", "dapltest")
    kind, *options = test.split()
    client = [*command, "-T", kind, "-D", "verbena", "-s", LOOPBACK, *options]
    result = run_dapltest([*command, "-T", "S", "-D", "verbena"], client, sandbox.start)
    assert dapltest_finished(result, figure), str(result)
    assert not re.search("error|fail", result.stdout, re.I), str(result)


@pytest.mark.parametrize("kind", ["ia", "pz", "cno", "evd", "ep", "psp", "lmr", "rpost"])
def test_dapltest_limits(sandbox, kind):
    command = sandbox.verbena_run("dapltest", "-T", "L", "-D", "verbena", "-m", 20, f"limit_{kind}")
    output = sandbox.output(command)
    assert re.search(r"LimitTest: .*: 20\b", output), output
    assert not re.search("error|fail", output, re.I), output


@pytest.mark.parametrize("configuration", [Configuration(), Configuration(sanitized=True)], ids=str)
def test_the_example(sandbox):
    output = sandbox.output(sandbox.verbena_run(sandbox.build / "examples/dat_ud"))
    assert output.splitlines() == [
        "rank 0 resolved rank 1",
        "rank 1 resolved rank 0",
        'rank 1 received "hello over UD"',
    ]


def test_the_benchmark_program_prints_its_figures(sandbox):
    output = sandbox.output(sandbox.verbena_run(sandbox.build / "bench/dat_peers", 500))
    kept, cm_freed, both_freed, _ = map(float, output.split())
    assert kept > cm_freed > both_freed


def users_registry(sandbox, name, place):
    """One entry, with no line break after it."""
    path = sandbox.home / "dat.conf"
    path.write_text(f'{name} u2.0 nonthreadsafe default libverbena-dat.so x.2.0 "{place}" ""')
    return path


@pytest.mark.parametrize("name", ["mine", "verbena"])
@pytest.mark.parametrize("place", [LOOPBACK, "lo"])
def test_the_users_entries_stay(sandbox, name, place):
    registry = users_registry(sandbox, name, place)
    own = sandbox.output(on_verbena(sandbox, "dtestx -q", name), DAT_OVERRIDE=registry)
    assert f"AF_INET - {LOOPBACK}" in own
    ours = sandbox.output(on_verbena(sandbox, "dtestx -q"), DAT_OVERRIDE=registry)
    assert "DAT_IB_UD=TRUE" in ours
    assert list(sandbox.home.iterdir()) == [registry]


def test_the_systems_entries_stay(sandbox):
    script = """
import ctypes
count = ctypes.c_int()
ctypes.CDLL("libdat2.so.2").dat_registry_list_providers(0, ctypes.byref(count), None)
print(count.value)
"""
    command = ["/usr/bin/python3", "-c", script]
    assert int(sandbox.output(sandbox.verbena_run(*command))) == int(sandbox.output(command)) + 1


def test_an_entry_for_an_absent_interface_fails_to_open(sandbox):
    registry = users_registry(sandbox, "mine", "absent0")
    result = sandbox.run(on_verbena(sandbox, "dtestx -q", "mine"), DAT_OVERRIDE=registry)
    assert result.status != 0
    assert "DAT_INVALID_ADDRESS" in result.stdout + result.stderr


@pytest.mark.parametrize("directory", ["elsewhere", 'two "words"'])
def test_the_shell_form_offers_it_from_any_installation(sandbox, directory):
    copy_build(sandbox.build, sandbox.home / directory)
    script = 'eval "$("$0" env)" && dtestx -q -P verbena'
    output = sandbox.output(["sh", "-c", script, f"{directory}/bin/verbena"], DAT_OVERRIDE="absent")
    assert "DAT_IB_UD=TRUE" in output


def test_the_provider_exports_only_its_entry_points(sandbox):
    symbols = sandbox.output(
        ["nm", "-Dj", "--defined-only", sandbox.libraries / "libverbena-dat.so"]
    )
    assert symbols.split() == ["dat_provider_fini", "dat_provider_init"]
