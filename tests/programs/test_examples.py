"""The programs in examples/ print what they promise. The TSO example is with the Ethernet tests."""

import pytest

from harness.python import PYTHON, copy_scripts
from harness.sandbox import WAYS_TO_REACH_MEMORY, Configuration

OUTPUTS = {
    "share_mr": [
        "importer: imported an MR of 4096 bytes",
        'exporter: my buffer holds "hello from the importer"',
    ],
    "post_window": [
        "........opendoor........  success",
        "........opendoor........  remote access error",
    ],
    "tag_matching": [
        "tag 200 matched buffer 1: pears",
        "tag 100 matched buffer 0: apples",
        "tag 300 was unexpected: plums",
    ],
}


@pytest.mark.parametrize(
    "configuration", [*WAYS_TO_REACH_MEMORY, Configuration(sanitized=True)], ids=str
)
@pytest.mark.parametrize("name", OUTPUTS)
def test_c_example(sandbox, name):
    output = sandbox.output(sandbox.verbena_run(sandbox.build / "examples" / name))
    assert output.splitlines() == OUTPUTS[name]


@pytest.mark.parametrize("name", ["share_mr", "post_window"])
def test_python_twin(sandbox, name):
    copy_scripts(sandbox, "examples")
    assert sandbox.output(sandbox.verbena_run(PYTHON, f"{name}.py")).splitlines() == OUTPUTS[name]
