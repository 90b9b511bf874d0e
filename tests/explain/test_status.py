"""verbena status and verbena doctor."""

import json
import os
import re
import signal

import pytest

from harness.sandbox import Configuration


def hold_objects(sandbox, *arguments, launcher=(), flags=()):
    program = sandbox.build / "tests/tools/hold_objects"
    holder = sandbox.start(sandbox.verbena_run(*launcher, program, *arguments, flags=flags))
    holder.wait_for_output("}\n")
    return holder


def status(sandbox, *flags):
    return sandbox.output([sandbox.command, "status", *flags])


def report(sandbox, *flags):
    return json.loads(status(sandbox, "--json", *flags))


def test_an_unused_fabric_is_empty_and_stays_absent(sandbox):
    assert status(sandbox) == "No process is using fabric 'default'.\n"
    lists = {name: [] for name in ("processes", "qps", "mrs", "waits")}
    assert report(sandbox) == {"fabric": "default", **lists}
    assert not list(sandbox.fabrics.iterdir())


@pytest.mark.parametrize(
    ("configuration", "reached", "shared_bytes"),
    [
        (Configuration(), "shared", 65536),
        (Configuration("copy"), "kernel", 0),
    ],
    ids=str,
)
def test_json_has_the_programs_objects(sandbox, reached, shared_bytes):
    holder = hold_objects(sandbox)
    seen = report(sandbox)
    made = json.loads(holder.kill().stdout)

    (process,) = seen["processes"]
    assert (process["pid"], process["program"]) == (holder.pid, "hold_objects")
    assert process["write"] == {"requests": 2, "bytes": 200}
    assert process["requests_per_second"] == 0

    qps = {qp["qp_num"]: qp for qp in seen["qps"]}
    used, unused = qps.pop(made["qp"]), qps.pop(made["unused"])
    assert not qps
    assert (used["pid"], used["type"], used["state"]) == (holder.pid, "RC", "RTS")
    assert (used["peer"]["qp_num"], used["peer"]["link"]) == (made["qp"], "local")
    assert used["send_queue"] == {"used": 2, "depth": 8}
    assert used["receive_queue"] == {"used": 3, "depth": 16, "shared": False}
    assert (unused["state"], unused["peer"]) == ("RESET", None)

    assert seen["mrs"] == [
        {
            "pid": holder.pid,
            "key": made["key"],
            "device": "verbena0",
            "address": made["address"],
            "length": 65536,
            "access": "LOCAL_WRITE|REMOTE_WRITE",
            "reached": reached,
            "shared_bytes": shared_bytes,
        }
    ]


def test_tables_have_the_programs_objects(sandbox):
    holder = hold_objects(sandbox)
    text = status(sandbox)
    made = json.loads(holder.kill().stdout)
    assert re.search(rf"^{holder.pid} +0 +2 +0 +0 .* hold_objects$", text, re.MULTILINE)
    assert re.search(rf"{made['qp']:#x} +verbena0 +RC +RTS +2/8 +3/16 +{made['qp']:#x} at ", text)
    assert re.search(rf"{made['key']:#x} +verbena0 +{made['address']:#x} +65536 shared", text)


def test_killed_processes_and_other_fabrics_are_left_out(sandbox):
    living = hold_objects(sandbox)
    elsewhere = hold_objects(sandbox, flags=["--fabric", "other"])
    hold_objects(sandbox).kill()
    for flags, holder in (([], living), (["--fabric", "other"], elsewhere)):
        seen = report(sandbox, *flags)
        assert {row["pid"] for row in seen["processes"] + seen["qps"] + seen["mrs"]} == {holder.pid}


def test_a_programs_name_stays_text(sandbox):
    name = 'a"\\\n\x1b[2J\x9bé😀'
    launcher = ["bash", "-c", 'exec -a "$0" "$1"', name + os.fsdecode(b"\xff")]
    hold_objects(sandbox, launcher=launcher)
    assert report(sandbox)["processes"][0]["program"] == name + "\ufffd"
    assert r'a"\x5c\x0a\x1b[2J\xc2\x9b' in status(sandbox)


def test_a_busy_program_has_a_rate(sandbox):
    holder = hold_objects(sandbox, "busy")

    def has_rates():
        (process,) = report(sandbox)["processes"]
        return process["bytes_per_second"] > process["requests_per_second"] > 0

    holder.wait_until(has_rates, "showed a rate")


def test_watching_sees_a_program_arrive_and_ends_cleanly(sandbox):
    watcher = sandbox.start([sandbox.command, "status", "--json", "--watch"])
    watcher.wait_for_output('"processes": []')
    hold_objects(sandbox)
    watcher.wait_for_output("hold_objects")
    watcher.send_signal(signal.SIGINT)
    reports = [json.loads(line) for line in watcher.wait().check().stdout.splitlines()]
    assert reports[-1]["processes"]


def findings(text):
    return {line[9:26].strip(): (line[:8].strip(), line[27:]) for line in text.splitlines()}


def test_doctor_leaves_nothing_behind(sandbox):
    found = findings(sandbox.output([sandbox.command, "doctor"]))
    assert found["libraries"] == ("ok", f"in {sandbox.libraries}")
    assert str(sandbox.fabrics) in found["fabric"][1]
    assert not list(sandbox.fabrics.iterdir())


@pytest.mark.parametrize(
    ("call", "cost"), [("process_vm_readv", "two slower"), ("userfaultfd", "several threads pays")]
)
def test_doctor_says_what_a_denied_call_costs(sandbox, call, cost):
    deny = sandbox.build / "tests/tools/deny"
    finding, note = findings(sandbox.output([deny, call, "--", sandbox.command, "doctor"]))[call]
    assert finding == "limited"
    assert cost in note


def test_doctor_fails_without_a_place_for_fabrics(sandbox):
    result = sandbox.run([sandbox.command, "doctor"], VERBENA_DIR="/dev/null/\x1b[2J")
    assert result.status == 125
    assert findings(result.stdout)["fabric"][0] == "broken"
    assert "\x1b" not in result.stdout
