"""`verbena run --require-traffic`."""

from pathlib import Path

from harness.cm import wait_for_cm_listener
from tools.launch import LOOPBACK, reserved_port

NO_TRAFFIC = 98
FLAGS = ["--require-traffic"]


def run(sandbox, *program):
    return sandbox.run(sandbox.verbena_run(*program, flags=FLAGS))


def test_opening_a_device_is_not_traffic(sandbox):
    result = run(sandbox, "ibv_devinfo")
    assert result.status == NO_TRAFFIC
    assert "no request was carried out" in result.stderr
    assert "statically" not in result.stderr


def test_a_failure_keeps_its_status(sandbox):
    assert run(sandbox, "sh", "-c", "exit 3").status == 3


def test_a_request_of_any_process_counts_even_in_an_inner_run(sandbox):
    program = sandbox.build / "tests/tools/send_to_self"
    run(sandbox, "sh", "-c", '"$0"; true', program).check()
    run(sandbox, *sandbox.verbena_run(program, flags=FLAGS)).check()


def test_a_server_that_only_receives_has_traffic(sandbox):
    with reserved_port() as port:
        words = ["ib_write_bw", "-R", "-F", "-n", "10", "-p", str(port)]
        with sandbox.start(sandbox.verbena_run(*words, flags=FLAGS)) as server:
            wait_for_cm_listener(sandbox, server)
            run(sandbox, *words, LOOPBACK).check()
            server.wait().check()


def test_a_program_that_contains_libibverbs_is_named(sandbox):
    program = sandbox.home / "static"
    program.write_bytes(Path("/bin/true").read_bytes() + b"libibverbs: Warning: no driver")
    program.chmod(0o755)
    result = run(sandbox, program)
    assert result.status == NO_TRAFFIC
    assert "statically linked libibverbs" in result.stderr


def test_the_requests_of_a_killed_process_count(sandbox):
    script = (
        "stdbuf -oL rping -s -a 127.0.0.1 -v > said & server=$!;"
        "until [ -s said ]; do"
        " rping -c -a 127.0.0.1 & client=$!; sleep .3; kill -9 $client; done;"
        "kill -9 $server; wait; true"
    )
    run(sandbox, "sh", "-c", script).check()
