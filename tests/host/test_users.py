"""Root starts programs as other users, and they stay in its fabric."""

import json
import socket

import pytest

from harness.sandbox import NOBODY, RUNNER_IS_ROOT, Configuration, Sandbox
from tools.launch import run_pair

pytestmark = [
    pytest.mark.skipif(not RUNNER_IS_ROOT, reason="only root can become another user"),
    pytest.mark.parametrize(
        "configuration",
        [Configuration(root=True), Configuration(root=True, wire=True)],
        ids=str,
    ),
]


def as_user(uid):
    return ["setpriv", "--reuid", uid, "--regid", uid, "--clear-groups"]


def run_as_two_users(sandbox, users, *program, flags=()):
    prefixes = iter([as_user(user) if user else [] for user in users])

    def start(command):
        return sandbox.start(sandbox.verbena_run(*next(prefixes), *command, flags=flags))

    return run_pair(list(program), start=start)


@pytest.mark.parametrize("users", [(NOBODY, 0), (0, NOBODY), (NOBODY, NOBODY - 1)], ids=str)
def test_a_daemon_and_a_client_of_different_users_meet(sandbox, users):
    stats = sandbox.home / "stats"
    program = ("ibv_rc_pingpong", "-g", 0, "-e", "-c", "-n", 20, "-s", 5000)
    run_as_two_users(sandbox, users, *program, flags=["--stats", stats])
    lines = [json.loads(line) for line in stats.read_text().splitlines()]
    assert [line["send"]["requests"] for line in lines] == [20, 20]
    sandbox.output(sandbox.verbena_run("true"))
    assert list(sandbox.fabrics.iterdir()) == []


def test_the_way_in_survives_a_launcher_that_closes_descriptors(sandbox):
    launcher = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)"
    program = sandbox.build / "tests/tools/send_to_self"
    command = sandbox.verbena_run(*as_user(NOBODY), "python3", "-c", launcher, program)
    assert sandbox.output(command) == "hello\n"


def test_a_finding_of_another_user_reaches_roots_report(sandbox):
    report = sandbox.home / "report.json"
    program = sandbox.build / "tests/tools/send_to_self"
    flags = ["--report", report, "--quiet"]
    sandbox.output(sandbox.verbena_run(*as_user(NOBODY), program, flags=flags))
    assert "unsignaled-queue" in {
        finding["check"] for finding in json.loads(report.read_text())["findings"]
    }


def test_a_stranger_of_the_same_user_gains_no_way_in(sandbox, build):
    sandbox.fabrics.chmod(0o755)
    member = sandbox.start(sandbox.verbena_run(*as_user(NOBODY), "ibv_asyncwatch"))
    member.wait_for_output("async event FD")
    files = list(sandbox.fabrics.rglob("*"))
    assert any(path.name.startswith("vb-context-") for path in files)
    script = 'for file; do if [ -r "$file" ] || [ -w "$file" ]; then echo "$file"; fi; done'
    with Sandbox(build) as stranger:
        assert stranger.output(["sh", "-c", script, "sh", *files]) == ""


def start_qemu(sandbox, name, *options, flags=(), launcher=()):
    """The guest has no disk: its firmware runs, and that is what migrates."""
    monitor = sandbox.home / name
    machine = ["-accel", "tcg", "-m", 32, "-display", "none", "-nodefaults", "-runas", "nobody"]
    control = ["-qmp", f"unix:{monitor},server=on,wait=off"]
    command = [*launcher, "qemu-system-x86_64", *machine, *control, *options]
    qemu = sandbox.start(sandbox.verbena_run(*command, flags=flags))
    qemu.wait_until(monitor.exists, "its monitor")
    connection = sandbox.enter_context(socket.socket(socket.AF_UNIX))
    qemu.wait_until(lambda: connection.connect_ex(str(monitor)) == 0, "its monitor")
    connection.settimeout(60)
    stream = connection.makefile("rw")

    def execute(command, **arguments):
        print(json.dumps({"execute": command, "arguments": arguments}), file=stream, flush=True)
        for line in stream:
            answer = json.loads(line)
            assert "error" not in answer, answer
            if "return" in answer:
                return answer["return"]
        pytest.fail(str(qemu.wait()))

    execute("qmp_capabilities")
    return qemu, execute


def migrate(sandbox, **source_options):
    """Returns how the source ended."""
    address = "rdma:127.0.0.1:4444"
    target, ask_target = start_qemu(sandbox, "target", "-incoming", address)
    source, ask_source = start_qemu(sandbox, "source", **source_options)
    ask_source("migrate", uri=address)
    ends = ("completed", "failed")
    source.wait_until(lambda: ask_source("query-migrate").get("status") in ends, "the migration")
    assert ask_source("query-migrate")["status"] == "completed"
    target.wait_until(lambda: ask_target("query-status")["running"], "the guest to run")
    ask_target("quit")
    ask_source("quit")
    target.wait().check()
    return source.wait()


def test_qemu_migrates_a_guest_after_dropping_root(sandbox):
    migrate(sandbox).check()


@pytest.mark.slow
def test_qemu_passes_with_a_baseline_which_hides_no_new_mistake(sandbox):
    # Whether the guest changes a page while it is being sent is up to chance.
    for _ in range(5):
        if migrate(sandbox, flags=["--write-suppressions", "known"]).status == 99:
            break
    else:
        pytest.skip("the guest changed no page during its migration")
    assert "check=changed-buffer" in (sandbox.home / "known").read_text()
    migrate(sandbox, flags=["--suppress", "known"]).check()
    # The same check, in a program of the same name.
    twins = sandbox.build / "tests/check/test_twins"
    script = f'(BUGGY=1 exec -a "$0" {twins} changed_buffer); exec "$0" "$@"'
    planted = migrate(sandbox, flags=["--suppress", "known"], launcher=["bash", "-c", script])
    assert planted.status == 99, str(planted)
    assert "--check found 1 error\n" in planted.stderr
