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


def output_of(sandbox, *program):
    """Quietly, as post_window makes a request fail on purpose."""
    return sandbox.output(sandbox.verbena_run(*program, flags=["--quiet"])).splitlines()


@pytest.mark.parametrize(
    "configuration", [*WAYS_TO_REACH_MEMORY, Configuration(sanitized=True)], ids=str
)
@pytest.mark.parametrize("name", OUTPUTS)
def test_c_example(sandbox, name):
    assert output_of(sandbox, sandbox.build / "examples" / name) == OUTPUTS[name]


@pytest.mark.parametrize("name", ["share_mr", "post_window"])
def test_python_twin(sandbox, name):
    copy_scripts(sandbox, "examples")
    assert output_of(sandbox, PYTHON, f"{name}.py") == OUTPUTS[name]
