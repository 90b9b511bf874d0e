"""Two providers in one process, each under both layers. The second tells the layers nothing."""

import json

import pytest

DEVICES = ["verbena0", "toy0"]
WRITTEN = "success, success, success, abc"
FLUSHED = "Work Request Flushed Error"


def run(sandbox, scenario, *rules):
    """Returns the result, and the findings that are more than notes."""
    flags = ["--report", "report.json", *(f"--fault={rule}" for rule in rules)]
    program = sandbox.build / "tests/tools/two_providers"
    result = sandbox.run(sandbox.verbena_run(program, scenario, flags=flags))
    findings = json.loads((sandbox.home / "report.json").read_text())["findings"]
    return result, [finding["check"] for finding in findings if finding["severity"] != "note"]


def clean_output(sandbox, scenario, *rules):
    result, findings = run(sandbox, scenario, *rules)
    assert findings == [], str(result)
    return result.check().stdout.splitlines()


def only_on(struck, outcome):
    return [f"{name}: {outcome if name == struck else WRITTEN}" for name in DEVICES]


@pytest.mark.parametrize("scenario", ["list", "batch"])
def test_both_devices_work(sandbox, scenario):
    assert clean_output(sandbox, scenario) == [f"{name}: {WRITTEN}" for name in DEVICES]


@pytest.mark.parametrize(
    ("scenario", "check"),
    [("changed_buffer", "changed-buffer"), ("destroyed_lkey", "destroyed-object")],
)
def test_a_mistake_is_found_on_each_device(sandbox, scenario, check):
    result, findings = run(sandbox, scenario)
    assert findings == [check, check], str(result)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("scenario", "call"), [("list", "ibv_post_send"), ("batch", "ibv_wr_complete")]
)
def test_a_call_fails_on_one_device(sandbox, scenario, call, device):
    rule = f"fail:verb={call},device={DEVICES.index(device)}"
    assert clean_output(sandbox, scenario, rule) == only_on(device, "Cannot allocate memory, ---")


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scenario", ["list", "batch"])
def test_a_request_fails_on_one_device(sandbox, scenario, device):
    rule = f"complete:status=RETRY_EXC_ERR,nth=2,device={DEVICES.index(device)}"
    outcome = f"success, transport retry counter exceeded, {FLUSHED}, a--"
    assert clean_output(sandbox, scenario, rule) == only_on(device, outcome)


def test_a_fault_that_a_device_cannot_have_is_reported(sandbox):
    result, _ = run(sandbox, "list", "delay:us=500")
    assert "toy0 cannot have the fault delay:us=500" in result.check().stderr
    assert "verbena0 cannot" not in result.stderr


def test_unseen_objects_pass_through(sandbox):
    assert clean_output(sandbox, "unseen_objects") == [f"toy0: {WRITTEN}"] * 2


def test_each_object_keeps_its_own_functions(sandbox):
    expected = ["toy0: No space left on device, ---", f"toy0: {WRITTEN}"]
    assert clean_output(sandbox, "two_kinds_of_qp") == expected


def test_missing_operations_are_refused(sandbox):
    assert clean_output(sandbox, "missing_verbs") == ["Operation not supported"] * 6
