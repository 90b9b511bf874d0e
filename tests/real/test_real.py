"""--real, over our own library in the system's place."""

import json
import re
from pathlib import Path

import pytest

from harness.cm import rping_pair
from tests.real import cases


def run(real, scenario, *flags):
    program = real.build / "tests/tools/real_scenarios"
    return real.run(real.verbena_run(program, scenario, flags=["--real", *flags]))


def errors_of(real, scenario, *flags):
    result = run(real, scenario, "--report", "report.json", *flags)
    findings = json.loads((real.home / "report.json").read_text())["findings"]
    return result, [finding["check"] for finding in findings if finding["severity"] == "error"]


def test_the_library_below_has_no_layer_on(real):
    program = real.build / "tests/tools/real_scenarios"
    result = real.run(
        [program, "send_reuse"], VERBENA_REPORT="report", VERBENA_FAULTS="fail:verb=ibv_alloc_pd"
    )
    assert (result.status, result.stdout, result.stderr) == (0, "a\n", "")
    assert not (real.home / "report").exists()


@pytest.mark.parametrize("layers", [[], ["--check", "--trace=t.json"]], ids=["bare", "layered"])
@pytest.mark.parametrize(
    "suite",
    [
        "extended/test_import",
        "extended/test_tags",
        "extended/test_post_api",
        "extended/test_extended_cq",
        "extended/test_xrc",
        "extended/test_windows",
        "extended/test_domains",
        "extended/test_device_memory",
        "extended/test_rereg",
    ],
)
def test_a_suite_passes(real, suite, layers):
    """Some cases break rules on purpose, so the suite's own verdict counts, and not the checks'."""
    result = real.run(real.verbena_run(real.build / "tests" / suite, flags=layers))
    said = result.stdout + result.stderr
    assert re.search(r"PASSED  \] [1-9]", said), str(result)
    assert "FAILED" not in said, str(result)


def test_rdma_cm_is_forwarded_and_its_requests_are_seen(real):
    real.environment |= {"VERBENA_CHECK": 1, "VERBENA_STATS": real.home / "stats"}
    rping_pair(real, "127.0.0.1")
    lines = map(json.loads, (real.home / "stats").read_text().splitlines())
    assert sum(line["read"]["requests"] for line in lines) == 10


def test_a_call_of_rdma_cm_fails(real):
    flags = ["--fault", "fail:verb=rdma_bind_addr"]
    result = real.run(real.verbena_run("rping", "-s", "-a", "127.0.0.1", flags=flags))
    assert "rdma_bind_addr: Address already in use" in result.stderr


def test_with_no_layer_posts_and_polls_go_straight_to_the_system(real):
    assert run(real, "where_posts_go").check().stdout == "libibverbs.so.1 libibverbs.so.1\n"
    assert run(real, "where_posts_go", "--check").stdout.split() == ["libverbena-real.so"] * 2


@pytest.mark.parametrize("scenario", ["one_message", "batch", "behind_our_back"])
def test_a_right_program_has_no_error(real, scenario):
    result, errors = errors_of(real, scenario, "--hostile")
    assert (result.check().stdout, errors) == ("success\n", [])


@pytest.mark.parametrize(("scenario", "check"), cases.MISTAKES.items())
def test_a_mistake_is_named(real, scenario, check):
    result, errors = errors_of(real, scenario)
    assert errors == [check], str(result)
    assert re.search(r"#0 \w+ \(.*(ends\.h|real_scenarios\.c|verbs\.h):\d+", result.stderr)
    assert result.status != 0


def test_a_finding_is_suppressed(real):
    (real.home / "known").write_text("check=changed-buffer function=send_reuse\n")
    run(real, "send_reuse", "--suppress", "known").check()


@pytest.mark.parametrize(("scenario", "pattern"), cases.EXPLANATIONS.items())
def test_a_failure_is_explained(real, scenario, pattern):
    result = run(real, scenario, "--check")
    assert re.search(pattern, result.stderr), str(result)


def test_a_refused_change_is_explained_without_the_checks_unless_quiet(real):
    assert "attr_mask lacks" in run(real, "bad_mask").check().stderr
    assert run(real, "bad_mask", "--quiet").check().stderr == ""


@pytest.mark.parametrize("scenario", ["one_message", "batch"])
def test_a_request_fails_and_gets_no_false_cause(real, scenario):
    result = run(real, scenario, "--check", "--fault", "complete:status=RETRY_EXC_ERR")
    assert result.check().stdout == "transport retry counter exceeded\n"
    assert "did not answer" not in result.stderr


def test_a_library_that_is_opened_by_hand_has_the_layers(real):
    result = run(real, "opened_by_hand", "--fault", "fail:verb=ibv_alloc_pd,nth=2")
    assert result.check().stdout == "Cannot allocate memory\n"


def test_dlopen_still_searches_the_callers_runpath(real):
    (real.home / "plugin.c").write_text("int plugin;")
    (real.home / "main.c").write_text(
        '#include <dlfcn.h>\nint main(void) { return !dlopen("libplugin.so", RTLD_NOW); }'
    )
    real.output(["gcc", "-shared", "-o", "libplugin.so", "plugin.c"])
    real.output(["gcc", "main.c", "-Wl,--enable-new-dtags,-rpath,$ORIGIN"])
    real.output(real.verbena_run("./a.out"))


def test_sweep_finds_the_planted_faults(real):
    program = real.build / "examples/faulty_cleanup"
    result = real.run([real.command, "sweep", "--real", "--", program], VERBENA_REAL=None)
    assert (result.status, cases.sweep_findings(result.stdout)) == (1, cases.PLANTED_FAULTS)


@pytest.mark.parametrize("scenario", ["one_message", "batch"])
def test_requests_are_counted_traced_and_witnessed(real, scenario):
    run(real, scenario, "--stats", "stats", "--trace", "trace.json").check()
    line = json.loads((real.home / "stats").read_text())
    assert line["devices"]["verbena0"]["send"] == {"requests": 1, "bytes": 512}
    events = json.loads((real.home / "trace.json").read_text())["traceEvents"]
    assert any("SEND" in event.get("name", "") for event in events)
    run(real, scenario, "--require-traffic").check()


@pytest.mark.parametrize("scenario", ["where_posts_go", "bad_lkey"])
def test_a_run_without_a_successful_request_fails(real, scenario):
    assert run(real, scenario, "--require-traffic").status == 98


def test_a_profile_lowers_limits(real):
    (real.home / "small").write_text(cases.LIMITS)
    assert run(real, "limits", "--profile", "small").check().stdout == cases.LIMITS_SEEN


def test_a_post_is_held_back(real):
    """Under load the timer may release it before the buffer changes, so one seed may miss."""
    assert run(real, "send_reuse").check().stdout == "a\n"
    late = (run(real, "send_reuse", "--hostile=late-fetch", f"--seed={n}") for n in range(1, 20))
    assert any(result.check().stdout == "b\n" for result in late)


def test_a_held_post_goes_out_with_no_further_call(real):
    run(real, "post_and_wait", "--hostile=late-fetch", "--seed=1").check()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--devices", "2"], "the devices that the host has"),
        (["--capture", "x.pcap"], "does not show us its packets"),
        (["--sysfs", "mount"], "sysfs is the kernel's"),
        (["--fault", "drop:rate=0.1"], "happens inside the device"),
        (["--fault", "fail:verb=ibv_alloc_pd,node=a"], "node"),
        (["--hostile=relaxed-order"], "happens inside the device"),
        (["--profile", "connectx"], "keeps its features and its identity"),
    ],
)
def test_what_cannot_work_is_refused_before_the_program_starts(real, flags, reason):
    result = real.run(real.verbena_run("echo", "started", flags=flags))
    assert (result.status, result.stdout) == (2, "")
    assert reason in result.stderr


def test_it_is_refused_on_the_software_device(sandbox):
    result = sandbox.run(sandbox.verbena_run(sandbox.command, "run", "--real", "true"))
    assert result.status == 125
    assert "hide the system's" in result.stderr


@pytest.mark.skipif(any(Path("/dev/infiniband").glob("uverbs*")), reason="this host has a device")
def test_with_no_device_it_says_what_it_looked_for(sandbox):
    result = sandbox.run(sandbox.verbena_run("echo", "started", flags=["--real"]))
    assert (result.status, result.stdout) == (125, "")
    assert re.search(r"no RDMA device: ibv_get_device_list of /\S+/libibverbs", result.stderr)
